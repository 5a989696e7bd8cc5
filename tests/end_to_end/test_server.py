import os
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from hightide.local import server


def test_the_local_server_listens_on_loopback_and_refuses_other_users_and_web_pages(prefect_server):
    listening = [one for one in psutil.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening if one.laddr.port == prefect_server.port} == {"127.0.0.1"}
    assert stat.S_IMODE((server.folder() / "server.json").stat().st_mode) == 0o600
    with httpx.Client(base_url=os.environ["PREFECT_API_URL"], trust_env=False) as stranger:
        assert stranger.post("/deployments/filter").status_code == 401
        assert stranger.post("/flows/", json={"name": "planted"}).status_code == 401
        page = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
        assert "access-control-allow-origin" not in stranger.options("/flows/", headers=page).headers


def test_telemetry_is_off(prefect):
    assert prefect.http.get("/admin/settings").json()["server"]["analytics_enabled"] is False


def test_writers_that_collide_in_sqlite_are_not_sent_away_to_back_off(prefect):
    flow = prefect.post("/flows/", {"name": "crowd"})
    deployment = prefect.post("/deployments/", {"name": "crowd", "flow_id": flow["id"]})

    def create_run(index):
        path = f"/deployments/{deployment['id']}/create_flow_run"
        return prefect.http.post(path, json={"name": f"run-{index}"}).status_code

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(create_run, range(40))) == {201}
    assert prefect.post("/flow_runs/count", {"flows": {"name": {"any_": ["crowd"]}}}) == 40
    prefect.http.delete(f"/flows/{flow['id']}").raise_for_status()
