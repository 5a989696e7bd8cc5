"""Large clusters with validation, each beside one with a quarter of its slices."""

import json
from collections import Counter

from benchmarks.bench import ONLY_POOLS, Bench, configuration, is_gke, most_in_a_minute, settle
from benchmarks.isolation import BenchmarkError
from benchmarks.targets import Measured, Target
from hightide.spec.values import Json

GROWTH = 4
MOST_MB = 400
GKE_WRITES_PER_MINUTE, GKE_READS_PER_MINUTE = 600, 600_000


def scale(bench: Bench, slices: int, hosts: int) -> Measured:
    small, large = _up(bench, slices // GROWTH, hosts), _up(bench, slices, hosts)
    targets = [
        Target("peak memory, MB", large["peak_mb"], MOST_MB),
        *(
            Target(f"growth of {figure} for {GROWTH} x the slices", large[figure] / small[figure], GROWTH)
            for figure in ("cpu_s", "google_calls", "kubernetes_calls")
        ),
        Target("GKE writes in the busiest minute", large["gke_writes_per_minute"], GKE_WRITES_PER_MINUTE),
        Target("GKE reads in the busiest minute", large["gke_reads_per_minute"], GKE_READS_PER_MINUTE),
        Target("GKE calls refused for a limit", large["refused_calls"], 0),
    ]
    return {"small": small, "large": large}, targets


def _up(bench: Bench, slices: int, hosts: int) -> Json:
    with bench.site(f"{slices} slices of {hosts} hosts", configuration(slices, hosts), durations=ONLY_POOLS) as site:
        settle()
        usage = site.hightide("up", "--yes")
        calls, kubernetes_calls = site.google_calls(), site.kubernetes_calls()
    passed = Counter(check["kind"] for check in json.loads(usage.output)["checks"] if check["status"] == "passed")
    for kind in ("device-count", "performance"):
        if passed[kind] != slices:
            raise BenchmarkError(f"Only {passed[kind]} of {slices} slices passed the check {kind}.")
    gke = list(filter(is_gke, calls))
    return {"slices": slices, "hosts": hosts, **usage.figures} | {
        "google_calls": len(calls),
        "kubernetes_calls": kubernetes_calls,
        "gke_writes_per_minute": most_in_a_minute([call for call in gke if call["method"] != "GET"]),
        "gke_reads_per_minute": most_in_a_minute([call for call in gke if call["method"] == "GET"]),
        "refused_calls": sum(call["status"] == 429 for call in gke),
    }
