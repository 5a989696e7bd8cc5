"""`demo --training`: a real JAX model trains on two slices, through a lost host and the end of a window."""

from datetime import datetime, timedelta
from importlib import resources
from pathlib import Path

from hightide.cli.output import stderr, table
from hightide.cli.window_demo import STAGING, Narrator, book, break_a_host, demo_config, say, serving
from hightide.cloud.errors import HightideError
from hightide.sandbox.client import Sandbox
from hightide.spec.addons import Checks
from hightide.spec.config import Config
from hightide.state.jobs import JobRecord
from hightide.state.record import Record
from hightide.state.stored import now
from hightide.workloads.commands import chosen_units
from hightide.workloads.logs import JobLog

JOB = "small-model"
_STEPS, _SAVE_EVERY, _STEP_SECONDS = 200, 20, 0.5
_TERMS = {"drain_before": "30s", "close_before": "5s", "checkpoint_period": "2s", "repair": {"grace": "0s"}}
# The demo brings each end forward once the job has got far enough, so that it plays alike on any machine.
_AT_MOST = timedelta(hours=1)


def training_config(start: datetime, end: datetime) -> Config:
    source = resources.files("hightide.workloads").joinpath("small_model.py").read_text()
    options = [f"--steps={_STEPS}", f"--save-every={_SAVE_EVERY}", f"--step-seconds={_STEP_SECONDS}"]
    job = {
        "name": JOB,
        "run": "workload",
        "pool": "train",
        "slices": "all",
        "image": Checks().jax_image,
        "command": ["python3", "-c", source, "--checkpoints=/ckpt/run", *options],
        "checkpoints": "/ckpt/run",
    }
    return demo_config(start, end, _TERMS, jobs=[job])


def _job(record: Record) -> JobRecord:
    job = record.jobs.get(JOB) or JobRecord(job=JOB, since=now())
    if job.state == "failed":
        raise HightideError(f"The demo's job could not run: {job.detail}\n{job.alert.tail if job.alert else ''}")
    return job


def _has_resumed(job: JobRecord) -> bool:
    return job.state == "running" and any(one.ending == "lost" for one in job.attempts) and bool(job.attempts[-1].steps)


async def play_training(sandbox: Sandbox, html: Path, as_json: bool) -> int:
    sandbox.play({"run_jobs": [JOB]})

    async def end_window(window_id: str, start: datetime, seconds: int) -> None:
        say("the demo brings the window's end forward")
        await book(training_config(start, now() + timedelta(seconds=seconds)), replace=window_id)
        await narrator.until("the close", lambda record: not record.unfinished)

    async with serving():
        start = now() + STAGING
        config = training_config(start, start + _AT_MOST)
        first, narrator = (await book(config)).windows[0], Narrator(config)
        await narrator.until("steps after a checkpoint", lambda record: (_job(record).step or 0) > 1.5 * _SAVE_EVERY)
        break_a_host(sandbox, first.pools[-1])
        await narrator.until("the job to resume", lambda record: _has_resumed(_job(record)))
        sandbox.play({"hosts": []})
        # The drain's run needs time to start, on cores that the training keeps busy.
        await end_window(first.id, start, seconds=70)

        say("the demo books a second window")
        start = now() + STAGING
        second = (await book(training_config(start, start + _AT_MOST))).windows[0]
        job = _job(await narrator.until("the job to finish", lambda record: _job(record).is_over))
        await end_window(second.id, start, seconds=35)
    _show_logs(narrator, len(job.attempts))
    await narrator.report(html, as_json)
    return 0 if job.state == "succeeded" and job.restarts == 0 else 1


def _show_logs(narrator: Narrator, attempts: int) -> None:
    log = JobLog(narrator.session, chosen_units(narrator.session, JOB)[0])
    for number in range(1, attempts + 1):
        lines = [line.text for line in log.lines(previous=attempts - number)]
        steps = [line for line in lines if line.startswith("completed step")]
        ends = [line for line in lines if line.startswith(("Training stopped", "final parameters"))]
        table(f"From the log of attempt {number}", ([line] for line in [*steps[:1], *steps[1:][-1:], *ends]), stderr)
