"""A real Prefect server with real workers, driven as a user would: by the two command lines and the REST API."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from hightide.spec.loading import as_data
from tests.rig import eventually, record_of

BIN = Path(sys.executable).parent
ENDED = ("COMPLETED", "FAILED", "CANCELLED")


class Prefect:
    def __init__(self, folder, **environment):
        self.folder, self.environment = folder, os.environ | environment
        user, _, password = self.environment["PREFECT_API_AUTH_STRING"].partition(":")
        url = self.environment["PREFECT_API_URL"]
        self.http = httpx.Client(base_url=url, auth=(user, password), timeout=60, trust_env=False)

    def post(self, path, body=None):
        # SQLite answers 503 while it is locked.
        response = eventually(lambda: (one := self.http.post(path, json=body or {})).status_code != 503 and one)
        return response.raise_for_status().json()

    def run(self, program, *arguments, cwd=None):
        command, place = [BIN / program, *map(str, arguments)], cwd or self.folder
        return subprocess.run(command, env=self.environment, cwd=place, capture_output=True, text=True, timeout=400)

    def hightide(self, command, config, *arguments, status=0):
        (self.folder / "run.yaml").write_text(json.dumps(as_data(config)))
        done = self.run("hightide", command, "run.yaml", "--sandbox", "--json", *arguments)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def schedule(self, config, has_worker=True):
        """The window as it was booked."""
        (booked,) = self.hightide("schedule", config, status=0 if has_worker else 3)["windows"]
        return record_of(config).windows[booked["id"]]

    def runs(self, window):
        """The runs of a window's phases, by phase."""
        tags = {"all_": [f"hightide-booking:{window.booking}", "hightide-phase"]}
        found = self.post("/flow_runs/filter", {"flow_runs": {"tags": tags}})
        return {one["name"].split()[-1]: one for one in found}

    def latest_run(self, flow, name=None):
        wanted = {"flows": {"name": {"any_": [flow]}}, "flow_runs": {"name": {"any_": [name]}} if name else {}}
        return self.post("/flow_runs/filter", wanted | {"sort": "EXPECTED_START_TIME_DESC", "limit": 1})[0]

    def task_runs(self, run):
        return {
            one["name"]: one for one in self.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})
        }

    def logs(self, run):
        # Prefect must not be imported before conftest has settled its address.
        from hightide.tasks.flow_runs import flush_to_server

        flush_to_server()
        return self.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run["id"]]}}})

    def artifact(self, key):
        return self.http.get(f"/artifacts/{key}/latest").raise_for_status().json()

    def await_end(self, window, *phases, seconds=400):
        eventually(lambda: all(self.runs(window)[one]["state_type"] in ENDED for one in phases), seconds, pause=1)
        return {phase: one["state_name"] for phase, one in self.runs(window).items() if phase in phases}

    def force(self, run, state):
        self.post(f"/flow_runs/{run['id']}/set_state", {"state": {"type": state}, "force": True})

    def cancel_all(self):
        unfinished = {"type": {"not_any_": list(ENDED)}}
        for run in self.post("/flow_runs/filter", {"flow_runs": {"state": unfinished}}):
            self.force(run, "CANCELLED")
        for variable in self.post("/variables/filter", {"variables": {"tags": {"all_": ["hightide-cluster"]}}}):
            self.http.delete(f"/variables/{variable['id']}")

    @contextmanager
    def process(self, program, *arguments, says=None):
        with (log := self.folder / f"{program}-{arguments[0]}-{arguments[-1]}.log").open("w") as output:
            command = [BIN / program, *map(str, arguments)]
            process = psutil.Popen(command, env=self.environment, cwd=self.folder, stdout=output, stderr=output)
        try:
            eventually(lambda: says is None or says in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            family = [one for one in process.children(recursive=True) if not is_sandbox(one)]
            process.terminate()
            with suppress(psutil.TimeoutExpired):
                process.wait(20)
            kill([process, *family])
            print(*(line for line in log.read_text().splitlines() if "| Task run" not in line), sep="\n")

    def serving(self):
        return self.process("hightide", "serve", says="# Serving")


def is_sandbox(process):
    with suppress(psutil.Error):
        return any("hightide.sandbox.server" in one.cmdline() for one in [process, *process.parents()])


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def alert_receiver():
    """The subjects of what is posted to the block `custom-webhook/ops`."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    subjects = []

    class Receive(BaseHTTPRequestHandler):
        def do_POST(self):
            subjects.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["subject"])
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receive) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, data = f"http://127.0.0.1:{server.server_port}", {"subject": "{{subject}}"}
        CustomWebhookNotificationBlock(name="ops", url=url, json_data=data).save("ops", overwrite=True)
        yield subjects
        server.shutdown()
