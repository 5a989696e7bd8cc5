"""A job on four slices loses a host, under a real worker: how soon it is suspended, and how soon resumed."""

import time
from collections.abc import Callable
from datetime import timedelta

from benchmarks.bench import ONLY_POOLS, Bench, Site, configuration
from benchmarks.isolation import BenchmarkError
from benchmarks.staged import SLICES, log_of, worker
from benchmarks.targets import Measured, Target
from hightide.checks.view import is_ready
from hightide.resources.fields import at
from hightide.resources.jobsets import API
from hightide.resources.kubernetes_object import manifest
from hightide.state.stored import now

JOB = {"name": "learn", "run": "workload", "pool": "train", "slices": "all", "image": "trainer", "command": ["train"]}
# Seconds of training before each loss, so that they fall at different points between two looks.
PAUSES = (5, 12, 19)


def recovery(bench: Bench) -> Measured:
    start = now().replace(microsecond=0)
    window = {"start": start.isoformat(), "end": (start + timedelta(days=1)).isoformat(), "repair": {"grace": "0s"}}
    data, rounds = configuration(SLICES, hosts=16, window=window, jobs=[JOB]), []
    with bench.site("recovery", data, durations=ONLY_POOLS) as site, worker(site):
        site.hightide("schedule", "--skip-preflight")
        for index, pause in enumerate(PAUSES):
            _when(site, "the job runs", lambda: _is_running(site), every=1)
            time.sleep(pause)
            rounds.append(_lose_a_host(site, f"train-{index}"))
        _when(site, "the job runs", lambda: _is_running(site), every=1)
        restarts = site.session.state.read().jobs["learn"].restarts
    suspended, resumed = (list(times) for times in zip(*rounds, strict=True))
    return {"not_ready_to_suspended_s": suspended, "checked_to_resumed_s": resumed}, [
        Target("NotReady to suspended, slowest, s", max(suspended), 10),
        Target("last check to resumed, slowest, s", max(resumed), 5),
        Target("restarts spent", restarts, 0),
    ]


def _lose_a_host(site: Site, pool: str) -> tuple[float, float]:
    kubernetes, jobset = site.session.cloud.kubernetes, manifest(API, "JobSet", "learn", "default")
    # Counted from before the sandbox marks the node, which can only add to the figure.
    lost = time.time()
    site.sandbox.play({"hosts": [{"pool": pool, "host": 7, "fault": "not-ready", "times": 1}]})
    suspended = _when(site, "the job is suspended", lambda: at(kubernetes.get(jobset), "spec.suspend"))
    if all(map(is_ready, site.session.view.nodes(pool))):
        raise BenchmarkError("The job was suspended though no node is NotReady.")
    resumed = _when(site, "the job is resumed", lambda: at(kubernetes.get(jobset), "spec.suspend") is False)
    return suspended - lost, resumed - site.session.state.read().verdicts[f"slice/{pool}"].time.timestamp()


def _is_running(site: Site) -> bool:
    return any(job.state == "running" for job in site.session.state.read().jobs.values())


def _when(site: Site, what: str, condition: Callable[[], object], every: float = 0.1) -> float:
    deadline = time.time() + 400
    while not condition():
        if time.time() > deadline:
            raise BenchmarkError(f"It never came true that {what}:\n{log_of(site)}")
        time.sleep(every)
    return time.time()
