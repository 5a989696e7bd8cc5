"""`hightide serve`, used from `prefect` and from the UI."""

import json
import re
import shutil
from itertools import pairwise

import pytest

from hightide.spec.loading import as_data, to_yaml
from tests.rig import CPU, config_of, eventually, kinds, names, session_of, up
from tests.served import ENDED

WATCH = ["--watch", "--watch-interval=1"]
QUIET_BROWSER = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def latest_run(prefect):
    of_up = {"flows": {"name": {"any_": ["up"]}}, "sort": "EXPECTED_START_TIME_DESC", "limit": 1}
    return prefect.post("/flow_runs/filter", of_up)[0]


def run_up(prefect, *options):
    return prefect.run("prefect", "deployment", "run", "up/hightide", *options)


def as_text(config):
    return "--params", json.dumps({"config": to_yaml(as_data(config)), "sandbox": True, "cloud_only": True})


def edges_of(prefect, run):
    nodes = dict(prefect.http.get(f"/flow_runs/{run['id']}/graph-v2").json()["nodes"])
    name = {key: node["label"].rpartition(" - ")[2] for key, node in nodes.items()}
    return {(name.get(parent["id"]), name[key]) for key, node in nodes.items() for parent in node["parents"]}


def test_a_deployment_run_completes_with_its_graph(sandbox, prefect):
    with prefect.serving():
        exports = dict(re.findall(r"^export (\w+)=(.*)", next(prefect.folder.glob("*.log")).read_text(), re.M))
        assert exports == {name: prefect.environment[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")}
        done = run_up(prefect, "--param", "config=tpu7x", "--param", "sandbox=true", *WATCH)
        assert done.returncode == 0, done.stdout
        chain = ["network/tpu7x-net", "subnetwork/tpu7x-subnet", "cluster/tpu7x", "node_pool/train-0", "slice/train-0"]
        run = latest_run(prefect)
        eventually(lambda: set(pairwise(chain)) <= edges_of(prefect, run), pause=1)


@pytest.mark.soak
def test_a_failed_task_fails_the_run(google, prefect):
    google.play({"pools": [{"name": "cpu", "fault": "invalid"}]})
    with prefect.serving():
        assert run_up(prefect, *as_text(config_of(pools=[CPU])), *WATCH).returncode == 1
    state = latest_run(prefect)["state"]
    assert state["name"] == "Failed"
    assert "node_pool/cpu" in state["message"]


@pytest.mark.soak
def test_cancelling_a_run_stops_it_and_frees_the_lock(google, prefect):
    google.play({"durations": {"cluster_create": 600 * google.speed}})
    config = config_of()
    state = session_of(config).state
    with prefect.serving():
        run_up(prefect, *as_text(config))
        eventually(lambda: "cluster" in kinds(google))
        prefect.force(latest_run(prefect), "CANCELLING")
        eventually(lambda: latest_run(prefect)["state_type"] in ENDED)
        eventually(lambda: session_of(config).cloud.storage.read(state.bucket, f"{state.folder}/lock.json") is None, 10)
    assert latest_run(prefect)["state_name"] == "Cancelled"
    google.reset()
    google.play({"kubernetes": False})
    assert up(config, cloud_only=True).status == "ready"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.soak
def test_up_is_started_from_the_form_of_the_ui_and_seen_to_complete(sandbox, prefect, prefect_server):
    from playwright.sync_api import expect, sync_playwright

    with prefect.serving(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(60_000)
        page.goto(prefect_server.address)
        page.locator("input[type=password]").fill(prefect_server.password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Deployments")).to_be_visible(timeout=60_000)
        deployment = prefect.http.get("/deployments/name/up/hightide").json()
        page.goto(f"{page.url.partition('/dashboard')[0]}/deployments/deployment/{deployment['id']}/run")
        page.get_by_role("textbox", name="config").fill("tpu7x")
        page.get_by_role("switch", name="sandbox").click()
        page.get_by_role("button", name="Submit").click()
        page.get_by_text("View run").click()
        page.wait_for_url(f"**/flow-run/{latest_run(prefect)['id']}*")
        eventually(lambda: latest_run(prefect)["state_type"] in ENDED, 240, pause=1)
        expect(page.get_by_text("Completed", exact=True).first).to_be_visible(timeout=60_000)
    assert latest_run(prefect)["state_name"] == "Completed"
    assert "train-0" in names(sandbox, "node_pool")
