"""The sandbox's Batch, asked over plain REST."""

import json
import re
from pathlib import Path

import pytest

from tests.sandbox.batch.jobs import JOBS, NEVER, PROJECT, RESERVATION, RESTRICTED, request
from tests.sandbox.emulator.rest import Refused, eventually
from tests.sandbox.emulator.test_evidence import exchanges

RECORDING = Path(__file__).parents[4] / "shared" / "data" / "recordings" / "real" / "batch-job.log"
SPRING = {"name": "spring", "zone": "us-central1-a", "machine_type": "ct5p-hightpu-4t", "hosts": 1}


def reaches(rest, name, state):
    return eventually(lambda: (status := rest.get(f"{JOBS}/{name}")["status"])["state"] == state and status)


@pytest.mark.skipif(not RECORDING.exists(), reason="the recordings are not beside this checkout")
def test_the_recording_replays_field_for_field(rest):
    def steady(body):
        text = re.sub(r'"(uid|\w+Time)": "[^"]+"', r'"\1": ""', json.dumps(body)).replace("batchjob-abc", "jobid")
        return json.loads(re.sub(r'operations/[^"]+', "operations/", text))

    rest.sandbox.play({"durations": {"batch_job": NEVER, "batch_job_delete": 0}})
    recorded, body = list(exchanges(RECORDING)), {}
    for each in recorded:
        address = f"/batch{each.path}"
        if "/operations/" in address:
            address = f"/batch/v1/{rest.wait(body, address)['name']}"
        answer = rest.session.request(each.method, rest.sandbox.url + address, json=each.request)
        body = answer.json()
        # Asked to, Google writes enums as numbers. The sandbox writes names, which clients read alike.
        expected = json.loads(json.dumps(each.response).replace('"state": 1', '"state": "QUEUED"'))
        assert (answer.status_code, steady(body)) == (each.status, steady(expected))
    assert len(recorded) == 5


@pytest.mark.parametrize("case", RESTRICTED)
def test_the_sandbox_refuses_what_the_product_does(rest, case):
    with pytest.raises(Refused, match=r"^400"):
        rest.send("POST", JOBS, RESTRICTED[case][0], jobId="j")


def test_a_name_is_taken_once_and_a_request_id_repeats_its_answer(rest):
    again = {"jobId": "j", "requestId": "3f0c1c1e-7a52-4d0c-9c53-1b7f6c1d2e3a"}
    assert rest.send("POST", JOBS, request(), **again)["uid"] == rest.send("POST", JOBS, request(), **again)["uid"]
    with pytest.raises(Refused, match=r"^409"):
        rest.send("POST", JOBS, request(), jobId="j")


def test_jobs_take_turns_on_a_reservation(rest):
    rest.sandbox.supply(PROJECT, [SPRING])
    rest.sandbox.play({"durations": {"batch_job": 0, "batch_task": NEVER}})
    body = request(
        provisioningModel="RESERVATION_BOUND", reservation="spring", group={"parallelism": 3, "taskCountPerNode": 1}
    )
    rest.send("POST", JOBS, body, jobId="first")
    eventually(lambda: rest.get(f"{JOBS}/first/taskGroups/group0/tasks", filter="State=RUNNING"))
    assert reaches(rest, "first", "RUNNING")["taskGroups"]["group0"]["counts"] == {"RUNNING": "1", "PENDING": "2"}
    rest.send("POST", JOBS, body, jobId="second")
    assert "no free VM" in reaches(rest, "second", "SCHEDULED")["statusEvents"][-1]["description"]
    rest.send("POST", f"{JOBS}/first:cancel", {})
    reaches(rest, "second", "RUNNING")


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ({"reservation": "autumn"}, "was not found"),
        ({"reservation": f"{RESERVATION}/reservationBlocks/b"}, "was not found"),
        ({"reservation": "spring", "machineType": "ct6e-standard-4t"}, "holds ct5p-hightpu-4t"),
    ],
)
def test_a_reservation_must_exist_and_match(rest, policy, reason):
    rest.sandbox.supply(PROJECT, [SPRING])
    rest.send("POST", JOBS, request(provisioningModel="RESERVATION_BOUND", **policy), jobId="j")
    assert reason in reaches(rest, "j", "FAILED")["statusEvents"][-1]["description"]


def test_a_log_filter_with_a_stray_quote_is_refused(rest):
    query = {"resourceNames": [f"projects/{PROJECT}"], "filter": 'textPayload:"a"b"'}
    with pytest.raises(Refused, match="Unparseable"):
        rest.send("POST", "/logging/v2/entries:list", query)
