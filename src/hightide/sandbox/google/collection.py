"""What Compute Engine's collections have in common: create, read, list, patch and delete, through operations."""

import asyncio
import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from hightide.sandbox.google import constraints, places, quotas
from hightide.sandbox.google.api import Call, Handler, Service
from hightide.sandbox.google.cloud import Cloud, Resource
from hightide.sandbox.google.errors import ApiError, require, unsupported
from hightide.sandbox.google.values import (
    COMPUTE,
    Json,
    check_labels,
    dig,
    fingerprint,
    is_name,
    is_zone,
    last,
    merged,
    new_id,
    timestamp,
)

PROJECT = "/compute/v1/projects/{project}"
SCOPES = {"global": "{scope=global}", "regions": "{scope=regions/[^/]+}", "zones": "{scope=zones/[^/]+}"}
_CODES = {"resourceInUseByAnotherResource": "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "quotaExceeded": "QUOTA_EXCEEDED"}


class Operations(dict[str, tuple[Json, asyncio.Task[None]]]):
    """Each operation's body and work, by path."""


class _Requests(dict[tuple[str, str, str], Json]):
    """Operations by request id."""


def missing(path: str) -> ApiError:
    return ApiError(404, f"The resource '{path}' was not found")


def invalid(field: str, value: object, why: str) -> ApiError:
    return ApiError(400, f"Invalid value for field '{field}': '{value}'. {why}", reason="invalid")


def parent(call: Call) -> str:
    kind, _, location = call["scope"].partition("/")
    if location and not (places.exists(location) and is_zone(location) == (kind == "zones")):
        raise invalid(kind[:-1], location, f"Unknown {kind[:-1]}.")
    return f"projects/{call.project}/{call['scope']}"


def path_of(cloud: Cloud, reference: str, home: str) -> str:
    """The full path for a URL, a partial path or a bare name; `home` is the collection that the latter two assume."""
    if found := re.search(r"(?:^|/)projects/([^/]+)/(.+)", reference):
        return f"projects/{cloud.project(found[1])}/{found[2]}"
    return "/".join([*home.split("/")[:2], reference]) if "/" in reference else f"{home}/{reference}"


def ready(cloud: Cloud, kind: str, path: str) -> Resource:
    resource = cloud.find(kind, path)
    if resource is None:
        raise missing(path)
    require(not resource.busy, f"The resource '{path}' is not ready", "resourceNotReady")
    return resource


def listing(call: Call, kind: str, items: Iterable[Json]) -> Json:
    if (call.number("maxResults") or 0) > 500:
        raise invalid("maxResults", call.query["maxResults"], "Must be at most 500.")
    wanted = call.query.get("filter", "")
    return {"kind": f"{kind}List"} | call.page("items", (i for i in items if _passes(i, wanted)), "maxResults")


def aggregated(call: Call, kind: str, name: str, items: Iterable[Json]) -> Json:
    page = listing(call, f"{kind}Aggregated", items)
    scopes: Json = {}
    for item in page.get("items", []):
        scope = "/".join(item["selfLink"].removeprefix(COMPUTE).split("/")[2:-2])
        scopes.setdefault(scope, {name: []})[name].append(item)
    return page | {"items": scopes}


def _passes(item: Json, expression: str) -> bool:
    for term in filter(None, re.split(r"\)\s*(?:AND\s*)?\(|\s+AND\s+", expression.strip())):
        found = re.fullmatch(r"""\(?([\w.-]+)\s*(=|!=| eq | ne )\s*(?:"([^"]*)"|'([^']*)'|([^\s)]+))\)?""", term)
        if not found:
            raise unsupported(f"the filter {expression}")
        value, wanted = dig(item, found[1], ""), found[3] or found[4] or found[5] or ""
        text = str(value).lower() if isinstance(value, bool) else str(value)
        try:
            equal = re.fullmatch(wanted, text) is not None if found[2] in (" eq ", " ne ") else text == wanted
        except re.error:
            raise invalid("filter", expression, "Invalid list filter expression.") from None
        if equal != (found[2] in ("=", " eq ")):
            return False
    return True


def once(handler: Handler) -> Handler:
    """Answer a repeated `requestId` with the first request's operation."""

    def handle(call: Call) -> Json:
        identifier = call.query.get("requestId")
        if identifier is None:
            return dict(handler(call))
        if (
            not re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", identifier)
            or not uuid.UUID(identifier).int
        ):
            raise invalid("requestId", identifier, "Must be a UUID other than zero.")
        seen, key = call.cloud.state(_Requests), (call.project, handler.__qualname__, identifier)
        if key not in seen:
            seen[key] = handler(call)
        return seen[key]

    return handle


def operate(call: Call, resource: Resource, verb: str, finish: Callable[[], object], kind: str = "") -> Json:
    """Start an operation that keeps the resource busy and ends in `finish`, which may fail it."""
    name = f"operation-{uuid.uuid4()}"
    path = f"{parent(call)}/operations/{name}"
    body: Json = {
        "kind": "compute#operation",
        "id": new_id(),
        "name": name,
        "operationType": verb,
        "status": "RUNNING",
        "progress": 0,
        "insertTime": timestamp(),
        "startTime": timestamp(),
        "targetId": resource.body["id"],
        "targetLink": COMPUTE + resource.path,
        "selfLink": COMPUTE + path,
        **{key: resource.body[key] for key in ("region", "zone") if key in resource.body},
    }

    async def run() -> None:
        await call.cloud.work(kind or resource.kind, {"insert": "create", "delete": "delete"}.get(verb, "update"))
        resource.busy = False
        try:
            finish()
        except ApiError as error:
            body["error"] = {"errors": [{"code": _CODES.get(error.reason, error.status), "message": error.message}]}
            body["httpErrorStatusCode"] = error.code
            body["httpErrorMessage"] = "FORBIDDEN" if error.code == 403 else "BAD REQUEST"
        body.update(status="DONE", progress=100, endTime=timestamp())

    resource.busy = True
    call.cloud.state(Operations)[path] = body, call.cloud.spawn(run())
    return body


@dataclass(frozen=True)
class Collection:
    name: str  # As in paths and permissions.
    kind: str
    scope: str
    schema: str
    prepare: Callable[[Cloud, Resource], None]  # Checks a new or patched resource, and fills in its defaults.
    mutable: tuple[str, ...] = ()
    view: Callable[[Cloud, Resource], Json] = lambda _, resource: resource.body
    added: Callable[[Cloud, Resource], None] = lambda _, resource: None
    parts: Callable[[Cloud, Resource], list[Resource]] = lambda _, resource: []  # What is deleted along with it.

    @property
    def route(self) -> str:
        return f"{PROJECT}/{SCOPES[self.scope]}/{self.name}"

    @property
    def rest_kind(self) -> str:
        return f"compute#{self.schema[0].lower()}{self.schema[1:]}"

    def serve(self, api: Service) -> None:
        one = self.route + "/{name}"
        may = "compute.globalAddresses" if self.name == "addresses" else f"compute.{self.name}"
        api.route("POST", self.route, f"{may}.create", self.schema)(once(self._insert))
        api.route("GET", self.route, f"{may}.list")(self._list)
        api.route("GET", f"{PROJECT}/aggregated/{self.name}", f"{may}.list")(self._aggregate)
        api.route("GET", one, f"{may}.get")(self._get)
        api.route("DELETE", one, f"{may}.delete")(once(self._delete))
        if self.mutable:
            api.route("PATCH", one, f"{may}.update", self.schema)(once(self._patch))

    def add(self, cloud: Cloud, project: str, scope: str, given: Json) -> Resource:
        name = given.get("name", "")
        if not is_name(name):
            raise invalid("resource.name", name, "Must be a match of regex '(?:[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)'")
        path = f"projects/{project}/{scope}/{self.name}/{name}"
        if cloud.find(self.kind, path):
            raise ApiError(409, f"The resource '{path}' already exists")
        check_labels(given.get("labels", {}))
        if len(given.get("description", "")) > 2048:
            raise invalid("resource.description", "...", "Must be at most 2048 characters.")
        body = given | {
            "kind": self.rest_kind,
            "id": new_id(),
            "creationTimestamp": timestamp(),
            "selfLink": COMPUTE + path,
        }
        if scope != "global":
            body[self.scope[:-1]] = f"{COMPUTE}projects/{project}/{scope}"
        resource = Resource(self.kind, name, path, project, body)
        self._complete(cloud, resource)
        self.added(cloud, cloud.add(resource))
        return resource

    def target(self, call: Call) -> Resource:
        return ready(call.cloud, self.kind, f"{parent(call)}/{self.name}/{call['name']}")

    def change(self, call: Call, resource: Resource, verb: str, patch: Json) -> Json:
        draft = self._draft(call.cloud, resource, patch)

        def apply() -> None:
            resource.body, resource.uses = draft.body, draft.uses

        return operate(call, resource, verb, apply)

    def _draft(self, cloud: Cloud, resource: Resource, patch: Json) -> Resource:
        draft = replace(resource, body=merged(resource.body, patch), uses=set())
        check_labels(draft.body.get("labels", {}))
        self._complete(cloud, draft)
        return draft

    def _complete(self, cloud: Cloud, resource: Resource) -> None:
        self.prepare(cloud, resource)
        resource.body = {key: value for key, value in resource.body.items() if value not in ([], {})}
        if "fingerprint" in resource.body:
            resource.body["fingerprint"] = fingerprint(resource.body)
        if "labelFingerprint" in resource.body:
            resource.body["labelFingerprint"] = fingerprint(resource.body.get("labels"))

    def _insert(self, call: Call) -> Json:
        cloud = call.cloud
        if parent(call) and self.scope != "global":
            constraints.enforce_location(cloud, last(call["scope"]))
        quota = quotas.exhausted(cloud, call.project, self.kind)
        resource = self.add(cloud, call.project, call["scope"], call.body)
        if quota:
            self._remove(cloud, resource)
            message = f"Quota '{quota['metric']}' exceeded. Limit: {quota['limit']:.1f} globally."
            raise ApiError(403, message, reason="quotaExceeded")
        status = {key: resource.body[key] for key in ("status",) if key in resource.body}
        if status:
            resource.body["status"] = "RESERVING" if self.kind == "address" else "CREATING"
        return operate(call, resource, "insert", lambda: resource.body.update(status))

    def _get(self, call: Call) -> Json:
        path = f"{parent(call)}/{self.name}/{call['name']}"
        if resource := call.cloud.find(self.kind, path):
            return self.view(call.cloud, resource)
        raise missing(path)

    def _list(self, call: Call) -> Json:
        found = call.cloud.all(self.kind, f"{parent(call)}/")
        return listing(call, self.rest_kind, (self.view(call.cloud, resource) for resource in found))

    def _aggregate(self, call: Call) -> Json:
        found = call.cloud.all(self.kind, f"projects/{call.project}/")
        return aggregated(call, self.rest_kind, self.name, (self.view(call.cloud, resource) for resource in found))

    def _patch(self, call: Call) -> Json:
        resource = self.target(call)
        if "fingerprint" in resource.body:
            require("fingerprint" in call.body, "Required field 'resource.fingerprint' not specified", "required")
            if call.body["fingerprint"] != resource.body["fingerprint"]:
                raise ApiError(412, "Supplied fingerprint does not match current metadata fingerprint.")
        patch = {key: value for key, value in call.body.items() if key not in ("region", "zone")}
        draft = self._draft(call.cloud, resource, patch)
        for key in patch.keys() - {*self.mutable, "fingerprint"}:
            if draft.body.get(key) != resource.body.get(key):
                raise invalid(f"resource.{key}", patch[key], "This field cannot be modified.")
        return self.change(call, resource, "updateNetwork" if self.kind == "network" else "patch", patch)

    def _delete(self, call: Call) -> Json:
        resource = self.target(call)

        def finish() -> None:
            self._check_unused(call.cloud, resource)
            self._remove(call.cloud, resource)

        # A network learns of these users only once its operation is under way.
        self._check_unused(call.cloud, resource, but=("firewall", "network_endpoint_group", "peering"))
        return operate(call, resource, "delete", finish)

    def _check_unused(self, cloud: Cloud, resource: Resource, but: tuple[str, ...] = ()) -> None:
        whole = [resource, *self.parts(cloud, resource)]
        paths = {part.path for part in whole}
        for user in cloud.everything():
            if user.uses & paths and user not in whole and user.kind not in but:
                message = f"The {self.kind} resource '{resource.path}' is already being used by '{user.path}'"
                raise ApiError(400, message, reason="resourceInUseByAnotherResource")

    def _remove(self, cloud: Cloud, resource: Resource) -> None:
        for part in (*self.parts(cloud, resource), resource):
            cloud.remove(part)
