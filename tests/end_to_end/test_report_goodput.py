import json
from datetime import timedelta

import pytest

from hightide.state.jobs import Attempt, JobRecord
from hightide.state.windows import Event
from tests.rig import session_of
from tests.sandbox.windows.rig import book, window_config


def test_the_report_reads_the_jobs_from_the_record(sandbox, cli, tmp_path):
    config = window_config(starts_in=-600)
    (window,) = book(config)
    start, first, last = (window.start + timedelta(minutes=minutes) for minutes in (0, 1, 7))
    attempt = Attempt(pod="p", window=window.id, slices=["train-0"], began=start, seen=last, ended=last, ending="lost")
    attempt.steps, attempt.checkpoint = [(first, 1), (last, 61)], 41

    def train(record):
        record.windows[window.id].timeline = [Event(slice="train-0", state="usable", time=start)]
        record.jobs["pretrain"] = JobRecord(job="pretrain", since=start, attempts=[attempt])

    session_of(config).state.update(train)
    done = cli("report", "example-project/test", "--sandbox", "--json", "--html", str(tmp_path / "report.html"))
    (ledger,) = json.loads(done.stdout)["windows"]
    minutes = [
        60 * ledger["goodput"][use] / window.slices["train-0"] for use in ("starting", "training", "lost_progress")
    ]
    assert minutes == pytest.approx([1, 4, 2])
    assert [(one["ending"], one["lost_steps"]) for one in ledger["jobs"][0]["attempts"]] == [("lost", 20)]
    assert "went to training so far" in done.stderr
    assert "<svg" in (tmp_path / "report.html").read_text()
