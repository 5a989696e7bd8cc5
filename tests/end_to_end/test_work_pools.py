"""Work pools that start containers, with Prefect's own job templates, and a server whose plan has limits."""

import asyncio
import json
import threading
import uuid
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources

import pytest
from prefect.client.schemas.objects import WorkPool
from prefect.settings import PREFECT_API_URL, temporary_settings

from hightide.cloud.errors import HightideError
from hightide.deployments import clusters, register, revival
from hightide.deployments.automations import ensure_deadline_alert
from hightide.deployments.pool_limits import needed_variables
from hightide.deployments.runs import PHASE_TAG
from hightide.state.stored import now
from tests.end_to_end.test_workers import deployment, undeployed  # noqa: F401

WORKERS = resources.files("prefect") / "server/api/collections_data/views/aggregate-worker-metadata.json"
TEMPLATES = {
    kind: worker["default_base_job_configuration"]
    for collection in json.loads(WORKERS.read_text()).values()
    for kind, worker in collection.items()
}
AT_THE_LIMIT = "You have reached the maximum number of deployments for your workspace. Current limit: 5 deployments."


def create_pool(prefect, kind):
    name = f"{kind}-{uuid.uuid4().hex[:6]}"
    template = TEMPLATES[kind] | {"variables": TEMPLATES[kind]["variables"] | {"required": []}}
    prefect.post("/work_pools/", {"name": name, "type": kind, "base_job_template": template})
    return name


def variables(prefect, flow):
    return {name: value for name, value in deployment(prefect, flow)["job_variables"].items() if name != "env"}


def set_variables(prefect, flow, **values):
    path = f"/deployments/{deployment(prefect, flow)['id']}"
    prefect.http.patch(path, json={"job_variables": values}).raise_for_status()


@pytest.mark.parametrize(
    ("kind", "defaults", "needed"),
    [
        ("process", {}, {}),
        ("docker", {}, {}),
        ("cloud-run", {}, {"timeout": 3600, "memory": "1Gi"}),
        ("cloud-run-v2", {}, {"timeout": 604800, "memory": "1Gi"}),
        ("cloud-run-v2", {"timeout": 604800, "memory": "4Gi"}, {}),
        ("cloud-run-v2:push", {}, {"timeout": 86400, "memory": "1Gi"}),
        ("vertex-ai", {}, {"maximum_run_time_hours": 168}),
        ("kubernetes", {}, {"pod_watch_timeout_seconds": 600, "finished_job_ttl": 3600}),
        ("kubernetes", {"pod_watch_timeout_seconds": 900, "finished_job_ttl": 0}, {}),
        ("ecs", {}, {"task_start_timeout_seconds": 600}),
        ("azure-container-instance", {}, {"task_start_timeout_seconds": 600}),
    ],
)
def test_only_defaults_that_are_too_small_are_raised(kind, defaults, needed):
    declared = TEMPLATES[kind.removesuffix(":push")]["variables"]["properties"]
    declared = declared | {name: declared[name] | {"default": value} for name, value in defaults.items()}
    pool = WorkPool.model_construct(type=kind, base_job_template={"variables": {"properties": declared}})
    assert needed_variables(pool) == needed


@pytest.mark.usefixtures("undeployed")
def test_a_watch_on_cloud_run_lasts_as_long_as_the_pool_allows(prefect, caplog):
    asyncio.run(register.deploy(pool := create_pool(prefect, "cloud-run-v2")))
    assert variables(prefect, "watch") == variables(prefect, "batch") == {"timeout": 604800, "memory": "1Gi"}
    assert variables(prefect, "revive") == {"memory": "1Gi"}
    assert "ends a run" not in caplog.text

    # As `prefect deploy` leaves them, before a booking and after it.
    set_variables(prefect, "watch")
    set_variables(prefect, "up", timeout=7200)
    asyncio.run(register.ensure_deployed())
    assert (variables(prefect, "watch")["timeout"], variables(prefect, "up")["timeout"]) == (604800, 7200)
    set_variables(prefect, "watch")
    asyncio.run(clusters.store("booked", {"cluster": "p/c", "parameters": {"config": "absent", "sandbox": True}}))
    asyncio.run(revival.sync_clusters())
    assert (variables(prefect, "watch")["timeout"], deployment(prefect, "watch")["work_pool_name"]) == (604800, pool)
    assert len(deployment(prefect, "revive")["schedules"]) == 1

    asyncio.run(register.deploy(create_pool(prefect, "cloud-run")))
    assert variables(prefect, "watch")["timeout"] == 3600
    assert "ends a run after 1h" in caplog.text


@pytest.mark.parametrize(
    ("kind", "state", "minutes", "is_restarted"),
    [
        ("kubernetes", "PENDING", 5, False),
        ("cloud-run-v2", "PENDING", 9, False),
        ("cloud-run-v2", "PENDING", 11, True),
        ("cloud-run-v2", "RUNNING", 2, True),
        ("process", "PENDING", 2, True),
    ],
)
@pytest.mark.usefixtures("undeployed")
def test_a_run_whose_container_is_starting_is_not_started_twice(
    prefect, monkeypatch, kind, state, minutes, is_restarted
):
    flow, pool = prefect.post("/flows/", {"name": "watch"}), create_pool(prefect, kind)
    watch = prefect.post("/deployments/", {"name": "other", "flow_id": flow["id"], "work_pool_name": pool})
    run = prefect.post(f"/deployments/{watch['id']}/create_flow_run", {"tags": [PHASE_TAG]})
    prefect.force(run, state)
    monkeypatch.setattr(revival, "now", lambda: now() + timedelta(minutes=minutes))
    assert asyncio.run(revival.revive_runs()) == [run["name"]] * is_restarted


@contextmanager
def free_plan(prefect, *forbidden):
    """The local server behind a proxy that refuses a sixth deployment as Prefect Cloud does, and the given paths."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path in forbidden:
                status, content = 403, json.dumps({"detail": "Not on this plan."}).encode()
            elif self.path == "/deployments/" and prefect.post("/deployments/count") >= 5:
                status, content = 403, json.dumps({"detail": AT_THE_LIMIT}).encode()
            else:
                headers = {"Content-Type": "application/json"}
                answer = prefect.http.request(self.command, self.path, content=body, headers=headers)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = forward

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{server.server_port}"}):
                yield
        finally:
            server.shutdown()


@pytest.mark.usefixtures("undeployed")
def test_at_the_plans_limit_nothing_is_deployed_and_the_need_is_named(prefect):
    flow = prefect.post("/flows/", {"name": "up"})
    earlier = {"name": "hightide", "flow_id": flow["id"], "work_pool_name": create_pool(prefect, "process")}
    before = [prefect.post("/deployments/", earlier)]
    with free_plan(prefect), pytest.raises(HightideError, match=r"Current limit: 5.*up to 16 deployments.*No deploy"):
        asyncio.run(register.deploy(create_pool(prefect, "process")))
    assert prefect.post("/deployments/filter") == before


@pytest.mark.usefixtures("undeployed")
def test_a_pool_or_an_automation_that_the_plan_forbids_is_named(prefect, alerts):
    prefect.http.delete(f"/work_pools/{register.LOCAL_POOL}")
    with free_plan(prefect, "/work_pools/"), pytest.raises(HightideError, match=r"process work pool.*Not on this plan"):
        asyncio.run(register.ensure_deployed())
    for automation in prefect.post("/automations/filter"):
        prefect.http.delete(f"/automations/{automation['id']}")
    with free_plan(prefect, "/automations/"), pytest.raises(HightideError, match=r"automation that alerts.*free plan"):
        asyncio.run(ensure_deadline_alert("custom-webhook/ops"))


@pytest.mark.usefixtures("undeployed")
def test_no_window_is_booked_on_a_part_of_the_deployments(prefect):
    prefect.post("/deployments/", {"name": "hightide", "flow_id": prefect.post("/flows/", {"name": "close"})["id"]})
    with pytest.raises(HightideError, match="lacks preflight/hightide, stage/hightide"):
        asyncio.run(register.ensure_deployed())
