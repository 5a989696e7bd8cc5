"""A scheduled window whose capacity comes late, run by a real worker: from capacity to the last slice validated."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from benchmarks.bench import CHECK_SECONDS, HIGHTIDE, ONLY_POOLS, Bench, Site, configuration
from benchmarks.isolation import BenchmarkError
from benchmarks.targets import Measured, Target
from hightide.cloud.record import WindowRecord, now

SLICES = 4
STAGING = timedelta(seconds=55)
LATE = timedelta(seconds=10)


def staged(bench: Bench) -> Measured:
    start = (now() + STAGING).replace(microsecond=0)
    times = {"start": start.isoformat(), "end": (start + timedelta(days=1)).isoformat()}
    scenario = {"durations": ONLY_POOLS | {"node_pool_update": 0}, "reservations": [{"available": 0}]}
    with bench.site("staged", configuration(SLICES, hosts=16, window=times), **scenario) as site, _worker(site):
        site.hightide("schedule", "--skip-preflight")
        _until(site, "staging", lambda _: sum(one["kind"] == "node_pool" for one in site.resources()) >= SLICES)
        if now() > start:
            raise BenchmarkError("Staging did not end before the window's start.")
        time.sleep((start + LATE - now()).total_seconds())
        appeared = now()
        site.sandbox.play({"reservations": []})
        window = _until(site, "validation", lambda one: sum(step.state == "usable" for step in one.timeline) == SLICES)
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
def _worker(site: Site) -> Iterator[None]:
    with (
        (site.folder / "serve.log").open("w") as log,
        subprocess.Popen([HIGHTIDE, "serve"], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as worker,
    ):
        try:
            yield
        finally:
            worker.terminate()


def _until(site: Site, awaited: str, condition: Callable[[WindowRecord], bool]) -> WindowRecord:
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        (window,) = site.run.state.read().windows.values()
        if condition(window):
            return window
        time.sleep(2)
    raise BenchmarkError(f"The window's {awaited} did not end:\n{(site.folder / 'serve.log').read_text()[-4000:]}")
