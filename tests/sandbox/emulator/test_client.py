import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from hightide.sandbox import client, scenario
from hightide.sandbox.client import SandboxError
from tests.sandbox.emulator.rest import GLOBAL, IN_REGION, PROJECT, REGION, ZONE, Refused, Rest, eventually


def test_racing_callers_share_one_private_sandbox_that_ends_with_its_folder(tmp_path):
    assert client.running(tmp_path) is None
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(client.start, [tmp_path] * 2)
    try:
        assert first == second == client.running(tmp_path)
        assert first.token not in repr(first)
        assert all(path.stat().st_mode & 0o077 == 0 for path in [first.folder, *first.folder.iterdir()])
        assert {c.laddr.ip for c in psutil.Process(first.pid).net_connections()} == {"127.0.0.1"}
        with pytest.raises(SandboxError, match="already running without this scenario"):
            client.start(tmp_path, scenario=client.named_scenarios()["stockout"])
        shutil.rmtree(first.folder)
        eventually(lambda: not psutil.pid_exists(first.pid))
    finally:
        first.stop()
    with pytest.raises(SandboxError, match="does not answer"):
        first.inventory()


def test_rate_limits_follow_the_speed_and_a_stopped_sandbox_is_gone(tmp_path):
    (tmp_path / "s.yaml").write_text("kubernetes: false")
    sandbox = client.start(tmp_path, speed=0.001, scenario=tmp_path / "s.yaml")
    try:
        rest = Rest(sandbox)
        rest.send("POST", "/storage/v1/b", {"name": "state"}, project=PROJECT)
        rest.send("POST", "/upload/storage/v1/b/state/o", {}, uploadType="media", name="lock")
        with pytest.raises(Refused, match=r"429.*rateLimitExceeded"):
            rest.send("DELETE", "/storage/v1/b/state/o/lock")
        for _ in range(601):
            with pytest.raises(Refused):
                rest.send("DELETE", f"/v1/projects/{PROJECT}/locations/{REGION}/clusters/none")
        assert [request["status"] for request in sandbox.requests()[3:]] == [404] * 600 + [429]
    finally:
        sandbox.stop()
    assert client.running(tmp_path) is None


def test_a_bad_scenario_names_each_problem(tmp_path):
    (tmp_path / "bad.yaml").write_text("stockout: true\ndurations: {clutser: 1}\n")
    with pytest.raises(SandboxError, match=r"(?s)durations: .*unknown clutser.*stockout: Extra inputs") as error:
        client.start(tmp_path, scenario=tmp_path / "bad.yaml")
    assert "Traceback" not in str(error.value)
    with pytest.raises(SandboxError, match="Cannot read the scenario"):
        scenario.load(tmp_path / "absent.yaml")
    with pytest.raises(SandboxError, match="above 0"):
        client.start(tmp_path, speed=0)


def start_without_extras(home):
    """With -S, Python has only its standard library."""
    source = client.__file__.removesuffix("hightide/sandbox/client.py")
    code = "import sys, pathlib, hightide.sandbox.client as c; print(c.start(pathlib.Path(sys.argv[1])).url)"
    return subprocess.run([sys.executable, "-S", "-c", code, home], cwd=source, capture_output=True, text=True)


def test_the_client_needs_only_the_standard_library_and_names_the_missing_extra(tmp_path):
    errors = start_without_extras(tmp_path).stderr
    assert "SandboxError: The sandbox needs extra packages. In hightide's checkout: pip install" in errors


def test_a_worker_without_the_extra_uses_a_sandbox_that_is_running(sandbox):
    result = start_without_extras(sandbox.folder.parent)
    assert result.stdout.strip() == sandbox.url, result.stderr


def test_named_scenarios_load():
    named = client.named_scenarios()
    assert {"stockout", "lost-chip", "dead-host", "slow-upgrade", "flaky-api", "leftover-firewall"} <= set(named)
    assert all(scenario.load(path).description for path in named.values())


@pytest.mark.parametrize("path", [f"{GLOBAL}/networks", "/sandbox/inventory"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": "https://example.com"}, 403),
        ({"Host": "example.com"}, 403),
    ],
)
def test_strangers_and_web_pages_are_refused(rest, path, headers, status):
    assert rest.session.get(rest.sandbox.url + path, headers=headers).status_code == status


def test_access_tokens_expire(rest):
    def refresh(secret):
        return rest.session.post(f"{rest.sandbox.url}/token", {"grant_type": "refresh_token", "refresh_token": secret})

    def status(token):
        headers = {"Authorization": f"Bearer {token}"}
        return rest.session.get(f"{rest.sandbox.url}{GLOBAL}/networks", headers=headers).status_code

    assert refresh("wrong").json()["error"] == "invalid_grant"
    lasting = refresh(rest.sandbox.token).json()["access_token"]
    rest.sandbox.play({"token_lifetime": 1e-6})
    assert (status(lasting), status(refresh(rest.sandbox.token).json()["access_token"])) == (200, 401)


def test_what_is_supplied_exists_once_and_stays_out_of_the_inventory(rest):
    existing = [
        {"kind": "subnetwork", "name": "sub", "network": "net", "zone": ZONE, "secondary_ranges": {"pods": None}},
        {"kind": "network", "name": "net"},
        {"kind": "service_account", "name": f"theirs@{PROJECT}.iam.gserviceaccount.com"},
        {"kind": "bucket", "name": "theirs"},
        *({"kind": kind, "name": "theirs", "zone": ZONE} for kind in ("disk", "filestore", "lustre")),
    ]
    rest.sandbox.supply(PROJECT, [], existing=existing)
    before = rest.sandbox.snapshot()
    rest.sandbox.supply(PROJECT, [], existing=existing)
    assert rest.sandbox.snapshot() == before
    assert sorted(entry["kind"] for entry in before.values()) == sorted(thing["kind"] for thing in existing)
    assert rest.sandbox.inventory() == []
    assert rest.get(f"{IN_REGION}/subnetworks/sub")["secondaryIpRanges"][0]["ipCidrRange"] == "10.12.0.0/14"
    rest.cluster()
    assert rest.sandbox.inventory() == [{"kind": "cluster", "name": "main"}]


def test_without_supply_only_the_scenarios_projects_exist(rest):
    rest.sandbox.play({"supply": False, "projects": ["other-project"]})
    rest.sandbox.supply(PROJECT, [])
    assert rest.get("/v3/projects/other-project")["state"] == "ACTIVE"
    with pytest.raises(Refused, match="CONSUMER_INVALID"):
        rest.get(f"/v3/projects/{PROJECT}")


def test_stable_snapshots_of_equal_runs_are_equal(rest):
    def run():
        rest.sandbox.reset()
        rest.vpc()
        rest.cluster()
        rest.pool()
        return rest.sandbox.snapshot(), rest.sandbox.snapshot(stable=True)

    first, second = run(), run()
    assert first[0] != second[0]
    assert first[1] == second[1]
    rest.pool("another")
    assert rest.sandbox.snapshot(stable=True) != first[1]


def test_without_kubernetes_the_endpoint_refuses_connections(gke):
    (cluster,) = json.loads(gke.sandbox.kubeconfig().read_text())["clusters"]
    with pytest.raises(requests.ConnectionError, match="refused"):
        gke.session.get(cluster["cluster"]["server"])


def test_requests_are_logged_with_their_bodies(rest):
    rest.network()
    first = rest.sandbox.requests()[0]
    assert (first["method"], first["path"], first["status"]) == ("POST", f"{GLOBAL}/networks", 200)
    assert first["body"] == {"name": "net", "autoCreateSubnetworks": False}
