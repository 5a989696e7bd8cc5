"""Real JAX and Orbax, through a lost host and the end of a window."""

import json
import re
from datetime import timedelta

import pytest

from hightide import tasks
from hightide.cli.training_demo import JOB, training_config
from hightide.state.stored import now
from tests.rig import must_be_up
from tests.sandbox.jobs.rig import command, log_of


def undisturbed_result(sandbox):
    config = training_config(now(), now() + timedelta(hours=1))
    unpaced = [word for word in config.jobs[0].command if not word.startswith("--step-seconds")]
    config = config.model_copy(
        update={"window": None, "jobs": [config.jobs[0].model_copy(update={"command": unpaced})]}
    )
    sandbox.play({"run_jobs": [JOB]})
    must_be_up(config)
    assert command(tasks.wait_for_job, config, timeout=300).jobs[0].restarts == 0
    (result,) = [line for line in log_of(config) if line.startswith("final parameters")]
    sandbox.reset()
    return result


@pytest.mark.soak
@pytest.mark.realtime
@pytest.mark.timeout(1500)
def test_the_demo_ends_as_an_undisturbed_run_does_and_the_end_of_the_window_loses_no_step(cli, sandbox, tmp_path):
    expected = undisturbed_result(sandbox)
    done = cli("demo", "--training", "--json", timeout=1200)
    assert done.returncode == 0, done.stderr
    assert expected in done.stderr

    logs = done.stderr.partition("\nWindow ")[0].split("From the log of attempt")[1:]
    lost_host, signalled, last = ([int(step) for step in re.findall(r"completed step: (\d+)", log)] for log in logs)
    assert lost_host[0] == 0 < signalled[0] <= lost_host[1]
    assert f"saved step {signalled[1]} after SIGTERM" in logs[1]
    assert last == [signalled[1] + 1, 199]

    first, second = json.loads(done.stdout)["windows"]
    assert (first["state"], second["state"], first["cut_off"]) == ("closed", "closed", [f"JobSet default/{JOB}"])
    assert "<svg" in (tmp_path / "hightide-report.html").read_text()
