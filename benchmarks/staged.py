"""A scheduled window whose capacity comes late, run by a real worker: from capacity to the last slice validated."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from benchmarks.bench import CHECK_SECONDS, HIGHTIDE, ONLY_POOLS, Bench, Site, configuration
from benchmarks.isolation import BenchmarkError
from benchmarks.targets import Measured, Target
from hightide.state.stored import now
from hightide.state.windows import WindowRecord

SLICES = 4
STAGING = timedelta(seconds=80)
LATE = timedelta(seconds=10)


def staged(bench: Bench) -> Measured:
    start = (now() + STAGING).replace(microsecond=0)
    times = {"start": start.isoformat(), "end": (start + timedelta(days=1)).isoformat()}
    scenario = {"durations": ONLY_POOLS | {"node_pool_update": 0}, "reservations": [{"available": 0}]}
    with bench.site("staged", configuration(SLICES, hosts=16, window=times), **scenario) as site, worker(site):
        site.hightide("schedule", "--skip-preflight")
        time.sleep(max((start + LATE - now()).total_seconds(), 0))
        if sum(one["kind"] == "node_pool" for one in site.resources()) < SLICES:
            raise BenchmarkError(f"The pools were not staged by the window's start:\n{log_of(site)}")
        appeared = now()
        site.sandbox.play({"reservations": []})
        window = _validated(site)
        resized = [call["time"] for call in site.google_calls(appeared.timestamp()) if call["path"].endswith("Size")]
    last = {step.state: (step.time - appeared).total_seconds() for step in window.timeline}
    floor = ONLY_POOLS["node_pool"] + CHECK_SECONDS
    figures = {
        "floor_s": floor,
        "seconds": last["usable"],
        "last_pool_asked_s": max(resized) - appeared.timestamp(),
        "last_check_begun_s": last["validating"],
    }
    return figures, [Target("1.10 x (pool time + check time), s", last["usable"], 1.10 * floor)]


@contextmanager
def worker(site: Site) -> Iterator[None]:
    with (
        (site.folder / "serve.log").open("w") as log,
        subprocess.Popen([HIGHTIDE, "serve"], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            # `schedule` fails without a worker.
            while "# Serving" not in log_of(site) and process.poll() is None:
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def _validated(site: Site) -> WindowRecord:
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        (window,) = site.session.state.read().windows.values()
        if sum(step.state == "usable" for step in window.timeline) == SLICES:
            return window
        time.sleep(2)
    raise BenchmarkError(f"The slices were not validated:\n{log_of(site)}")


def log_of(site: Site) -> str:
    return (site.folder / "serve.log").read_text()[-4000:]
