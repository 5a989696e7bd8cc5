import json
from datetime import timedelta
from functools import partial

import pytest

from hightide.cloud.batch import Logs
from hightide.cloud.errors import Denied, HightideError, NotFound, Refused
from hightide.cloud.storage import Storage
from hightide.lookup import read_object
from hightide.spec.batch import bundled, load_job
from hightide.spec.problems import InputError
from hightide.workloads import batch as jobs
from tests.sandbox.batch.jobs import JOBS, NEVER, PROJECT, RESERVATION, creations, follow, job, request
from tests.sandbox.emulator.rest import eventually

BOUND = {"provisioningModel": "RESERVATION_BOUND"}
ENDLESS = {"durations": {"batch_job": 0, "batch_task": NEVER}}


def script(text):
    return {"runnables": [{"script": {"text": text}}]}


@pytest.mark.parametrize(
    "policy",
    [
        {"provisioningModel": "STANDARD"},
        {"provisioningModel": "SPOT"},
        BOUND | {"reservation": "spring"},
        BOUND | {"reservation": RESERVATION},
        BOUND | {"reservation": f"{RESERVATION}/reservationBlocks/b"},
        BOUND | {"reservation": f"{RESERVATION}/reservationSubBlocks/s"},
        BOUND | {"reservation": f"{RESERVATION}/reservationBlocks/b/reservationSubBlocks/s"},
    ],
)
def test_each_way_to_get_tpus_runs_to_the_end(batch, policy):
    report, said = follow(batch, job(**policy))
    assert (report.status, report.tasks, report.simulated) == ("succeeded", {"succeeded": 3}, True)
    assert [line[:19] for line in said if line.startswith("task ")] == [f"task {n}: [simulated]" for n in range(3)]


@pytest.mark.parametrize(("name", "tasks"), list(zip(bundled(), (3, 4, 8), strict=True)))
def test_the_bundled_jobs_run(batch, name, tasks):
    assert follow(batch, load_job(name))[0].tasks == {"succeeded": tasks}


def test_a_script_never_runs_on_this_machine(batch, tmp_path):
    report, _ = follow(batch, job(task=script(f"touch {tmp_path}/ran")))
    assert "Simulated" in str(report)
    assert not (tmp_path / "ran").exists()


def test_submitting_again_finds_the_job(batch, sandbox):
    first, _ = follow(batch, job())
    second, said = follow(batch, job())
    assert second == first
    assert "has already run" in said[0]
    assert len(creations(sandbox)) == 1


def test_a_lost_reply_makes_no_second_job(batch, sandbox):
    sandbox.play({"faults": {"rate": 1, "kinds": ["lost-reply"]}})
    report, said = follow(batch, job())
    assert (report.status, said[0]) == ("succeeded", f"Submitted {job().path}.")
    assert [call["injected"] for call in creations(sandbox)] == ["lost-reply"]


@pytest.mark.parametrize("seed", range(3))
def test_a_flaky_api_changes_nothing(batch, sandbox, seed):
    sandbox.play({"faults": {"rate": 0.3, "seed": seed}})
    report, said = follow(batch, job())
    assert report.tasks == {"succeeded": 3}
    assert sum(line.startswith("task ") for line in said) == 3
    assert sandbox.inventory() == [{"kind": "batch_job", "name": job().name}]


def test_a_name_in_use_is_not_success(batch, rest):
    batch.submit(job("ours"))
    with pytest.raises(Refused, match="has different content"):
        batch.submit(job("ours", task=script("other")))
    rest.send("POST", JOBS, request(), jobId="theirs")
    with pytest.raises(Refused, match="not submitted by hightide"):
        batch.submit(job("theirs"))
    with pytest.raises(Refused, match="not submitted by hightide"):
        batch.cancel(job("theirs").path)


def test_a_job_that_fails_with_no_tasks_gives_batchs_reason(batch, sandbox):
    sandbox.play({"batch": [{"fault": "no-tasks"}]})
    report, _ = follow(batch, job())
    assert (report.status, report.tasks) == ("failed", {})
    assert "CODE_GCE_BAD_REQUEST" in report.reason


def test_waiting_on_quota_is_shown_and_ends_at_the_deadline(batch, sandbox):
    sandbox.play({"batch": [{"fault": "quota"}]})
    report, said = follow(batch, job(), timedelta(seconds=1))
    assert report.status == "cancelled"
    assert "did not start within 1s" in report.reason
    assert "CODE_GCE_QUOTA_EXCEEDED" in report.reason
    assert sum("CODE_GCE_QUOTA_EXCEEDED" in line for line in said) == 1


def test_quota_that_comes_in_time_is_waited_for(batch, sandbox):
    sandbox.play({"batch": [{"fault": "quota"}]})
    batch.submit(job())
    eventually(lambda: "QUOTA_EXCEEDED" in jobs.report(batch, batch.get(job().path)).reason)
    sandbox.play({"batch": []})
    assert follow(batch, job())[0].status == "succeeded"


def test_the_deadline_spares_a_running_job_and_cancel_stops_it(batch, sandbox):
    sandbox.play(ENDLESS)
    batch.submit(job())
    eventually(lambda: "running" in jobs.report(batch, batch.get(job().path)).tasks)
    running = batch.get(job().path)
    assert jobs.Watch(batch, job().path, running, timedelta(microseconds=1), print).poll() is None
    batch.cancel(job().path, digest="another")
    assert jobs.report(batch, batch.get(job().path)).tasks == {"pending": 2, "running": 1}
    sandbox.play({"faults": {"rate": 1, "kinds": ["lost-reply"]}})
    assert [jobs.cancel(batch, job().path).status for _ in range(2)] == ["cancelled"] * 2
    assert sum(call["path"].endswith(":cancel") for call in sandbox.requests()) == 1


@pytest.mark.parametrize(
    ("faults", "attempts", "exit_codes"),
    [
        ([{"fault": "preemption", "times": 3}], 4, {}),
        ([{"fault": "preemption"}], 4, {1: 50001}),
        ([{"fault": "exit", "exit_code": 7}], 1, {1: 7}),
        ([{"fault": "preemption", "times": 1}, {"fault": "exit", "exit_code": 7}], 2, {1: 7}),
    ],
)
def test_spot_retries_preemption_and_nothing_else(batch, sandbox, faults, attempts, exit_codes):
    sandbox.play({"batch": [fault | {"task": 1} for fault in faults]})
    report, said = follow(batch, job(provisioningModel="SPOT"))
    assert (report.status, report.exit_codes) == ("failed" if exit_codes else "succeeded", exit_codes)
    assert [sum(line.startswith(f"task {n}:") for line in said) for n in range(3)] == [1, attempts, 1]


def test_a_time_limit_is_explained(batch, sandbox):
    sandbox.play(ENDLESS)
    report, _ = follow(batch, job(task={"maxRunDuration": "1s"}))
    assert "Task 2 failed with exit code 50005 (over its time limit)." in str(report)


def test_unreadable_logs_do_not_fail_the_job(batch, sandbox):
    sandbox.play({"denied_permissions": ["logging.*"]})
    report, said = follow(batch, job())
    assert report.status == "succeeded"
    assert sum("logging.logEntries.list" in line for line in said) == 1


def test_a_missing_permission_is_named(batch, sandbox):
    sandbox.play({"denied_permissions": ["batch.jobs.create"]})
    with pytest.raises(Denied, match=r"batch\.jobs\.create"):
        batch.submit(job())


def test_a_deleted_job_ends_the_watch(batch, rest):
    rest.sandbox.play(ENDLESS)
    watch = jobs.Watch(batch, job().path, batch.submit(job())[0], timedelta(0), print)
    rest.do("DELETE", f"{JOBS}/{job().name}")
    with pytest.raises(NotFound, match="no job"):
        eventually(watch.poll)


def test_a_search_is_text_and_output_cannot_steer_the_terminal(batch):
    odd = job(task=script('say "é\\" OR textPayload:"x \x1b[2J'))
    follow(batch, odd)
    follow(batch, job())
    found = list(jobs.log_lines(batch, odd.path, '"é\\" OR textPayload:"x'))
    assert [line.task for line in found] == [0, 1, 2]
    assert str(found[0]).endswith(r"x \x1b[2J")
    assert not list(jobs.log_lines(batch, job().path, 'echo" AND textPayload:"task'))


def test_long_logs_are_paged_and_not_repeated(batch, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_LINES", 10)
    many = job(group={"taskCount": 1100, "parallelism": 1100})
    _, said = follow(batch, many)
    assert sum(line.startswith("task ") for line in said) == 10
    assert any("hightide batch logs" in line for line in said)
    logs = Logs(batch.google, PROJECT, batch.get(many.path))
    assert sorted(line.task for line in logs.new_lines()) == list(range(1100))
    assert not list(logs.new_lines())


def test_discarded_logs_are_explained(batch):
    quiet = load_job(json.dumps(request() | {"logsPolicy": None}), PROJECT)
    assert follow(batch, quiet)[0].status == "succeeded"
    with pytest.raises(HightideError, match="not CLOUD_LOGGING"):
        next(jobs.log_lines(batch, quiet.path))


def test_a_job_is_read_from_a_bucket(batch):
    storage = Storage(batch.google, PROJECT)
    storage.create_bucket({"name": "example-jobs"})
    storage.write("example-jobs", "job.json", json.dumps(request()))
    assert (
        load_job("gs://example-jobs/job.json", fetch=partial(read_object, lambda: batch.google.connection)).body
        == job().body
    )
    with pytest.raises(InputError, match="no such object"):
        load_job("gs://example-jobs/none.json", fetch=partial(read_object, lambda: batch.google.connection))
