"""Service Usage: which APIs are on."""

from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.google.errors import require
from hightide.sandbox.google.values import Json, last

api = Service("serviceusage", "serviceusage.v1")
SERVICES = "/v1/projects/{project}/services"


@api.route("GET", SERVICES + ":batchGet", "serviceusage.services.get")
def batch_get(call: Call) -> Json:
    names = call.query.getall("names", [])
    require(0 < len(names) <= 30, "A request must name between 1 and 30 services.")
    require(all("/services/" in name for name in names), "Services are named projects/PROJECT/services/SERVICE.")
    return {"services": [_service(call, last(name)) for name in names]}


@api.route("GET", SERVICES + "/{service}", "serviceusage.services.get")
def get(call: Call) -> Json:
    return _service(call, call["service"])


def _service(call: Call, name: str) -> Json:
    parent = f"projects/{number_of(call.project)}"
    state = "DISABLED" if name in call.cloud.scenario.disabled_apis else "ENABLED"
    return {"name": f"{parent}/services/{name}", "parent": parent, "config": {"name": name}, "state": state}
