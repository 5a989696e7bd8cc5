"""The Prefect UI alone, in Chromium."""

import os
import re
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from hightide.state.stored import now
from tests.rig import bundled, eventually, kinds, names, record_of
from tests.sandbox.windows.rig import OUTLIVE_A_CLOSE
from tests.served import ENDED

pytestmark = [
    pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="chromium is not on PATH"),
]
QUIET_BROWSER = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 60_000


class UI:
    def __init__(self, page, prefect):
        self.page, self.prefect = page, prefect
        self.address = page.url.partition("/dashboard")[0]

    def run(self, flow, **fields):
        """Fills in a deployment's form, submits it, and follows the run until it has completed."""
        page, deployment = self.page, self.prefect.http.get(f"/deployments/name/{flow}/hightide").json()
        page.goto(f"{self.address}/deployments/deployment/{deployment['id']}/run")
        expect(page.get_by_text("Example: example-project/llm-run")).to_be_visible(timeout=PATIENCE)
        for name, value in fields.items():
            label = page.locator("label").filter(has_text=re.compile(rf"^{name}\b")).first
            label.locator("xpath=following::textarea[1]").fill(value)
        page.get_by_role("switch", name="sandbox").click()
        page.get_by_role("button", name="Submit").click()
        page.get_by_text("View run").click()
        page.wait_for_url(f"**/flow-run/{self.prefect.latest_run(flow)['id']}*")
        eventually(lambda: self.prefect.latest_run(flow)["state_type"] in ENDED, 240, pause=1)
        assert (run := self.prefect.latest_run(flow))["state_name"] == "Completed", run["state"]["message"]
        page.reload()
        self.shows("Completed", f"sandbox: tpu7x {flow}")

    def open_artifact(self, key):
        newest = {"artifacts": {"key": {"any_": [key]}}, "sort": "CREATED_DESC", "limit": 1}
        self.page.goto(f"{self.address}/artifacts/artifact/{self.prefect.post('/artifacts/filter', newest)[0]['id']}")

    def shows(self, *texts):
        for text in texts:
            expect(self.page.get_by_text(text).first).to_be_visible(timeout=PATIENCE)


@pytest.fixture
def ui(sandbox, prefect, prefect_server):
    with prefect.serving(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(PATIENCE)
        page.goto(prefect_server.address)
        page.locator("input[type=password]").fill(prefect_server.password)
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Deployments")).to_be_visible(timeout=PATIENCE)
        yield UI(page, prefect)


@pytest.mark.realtime
def test_a_window_is_booked_its_status_read_and_its_cluster_taken_down_by_name(sandbox, prefect, ui):
    start = now().replace(microsecond=0)
    ui.run("schedule", config="tpu7x\n", start=start.isoformat(), end=(start + timedelta(hours=4)).isoformat())
    (window,) = record_of(bundled("tpu7x")).windows.values()
    assert prefect.await_end(window, "open") == {"open": "Completed"}

    ui.run("status", config="example-project/tpu7x")
    ui.open_artifact("tpu7x-status-example-project-sandbox")
    ui.shows("example-project/tpu7x in the sandbox: ready", "node pools are ready", window.id, "hightide sandbox env")

    ui.run("down", config="example-project/tpu7x")
    ui.open_artifact("tpu7x-status-example-project-sandbox")
    ui.shows("There is no cluster.")
    assert kinds(sandbox) <= OUTLIVE_A_CLOSE


@pytest.mark.soak
def test_up_is_started_from_its_form_and_seen_to_complete(sandbox, ui):
    ui.run("up", config="tpu7x")
    assert "train-0" in names(sandbox, "node_pool")
