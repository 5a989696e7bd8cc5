"""64 slices, cloud resources only: up, nothing to do, and down, by hightide and by OpenTofu in turn."""

import json
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.bench import DURATIONS, Bench, Site, configuration, settle
from benchmarks.isolation import BenchmarkError
from benchmarks.processes import Usage
from benchmarks.targets import Measured, Target
from benchmarks.tofu import Tofu
from hightide.spec.values import Json

CONFIGURATION = configuration(slices=64, hosts=16)
FLOOR = sum(DURATIONS[kind] for kind in ("network", "subnetwork", "cluster", "node_pool"))
"""The longest chain of operations, one way."""
REPEATS = 5
_UP = ("up", "--yes", "--cloud-only")


def up_and_down(bench: Bench) -> Measured:
    runs, made = {}, []
    for tool in "hightide", "tofu_tuned", "tofu_default":
        with bench.site(f"up and down: {tool}", CONFIGURATION, kubernetes=False) as site:
            if tool == "hightide":
                up, down = partial(site.hightide, *_UP), partial(site.hightide, "down", "--yes", "--evict")
            else:
                tofu = Tofu(site.folder / "tofu", site.sandbox, site.session.config, tuned=tool == "tofu_tuned")
                up, down = partial(tofu.up), partial(tofu.down)
            runs[tool] = {"up": _figures(site, up)}
            made.append(site.resources())
            runs[tool]["down"] = _figures(site, down)
            if made[-1] != made[0] or site.resources():
                raise BenchmarkError(f"{tool} made other resources than hightide, or left some: {site.resources()}")
    total = {f"{tool}_s": run["up"]["seconds"] + run["down"]["seconds"] for tool, run in runs.items()}
    targets = []
    for way in "up", "down":
        ours, tuned, default = (run[way]["seconds"] for run in runs.values())
        targets += [
            Target(f"{way}: 1.08 x the floor, s", ours, 1.08 * FLOOR),
            Target(f"{way}: a third of OpenTofu's defaults, s", ours, default / 3),
            Target(f"{way}: a third of tuned OpenTofu's time above the floor, s", ours - FLOOR, (tuned - FLOOR) / 3),
        ]
    return {"floor_s": 2 * FLOOR, **total, "resources": len(made[0]), "runs": runs}, targets


def nothing_to_do(bench: Bench) -> Measured:
    quick = {"kubernetes": False, "durations": dict.fromkeys(DURATIONS, 0)}
    with bench.site("nothing to do: hightide", CONFIGURATION, **quick) as site:
        site.hightide(*_UP)
        runs = {
            "up": _typical(site, lambda: _unchanged(site.hightide(*_UP))),
            "plan": _typical(site, lambda: _unchanged(site.hightide("plan", "--cloud-only"))),
        }
    with bench.site("nothing to do: OpenTofu", CONFIGURATION, **quick) as site:
        tofu = Tofu(site.folder / "tofu", site.sandbox, site.session.config, tuned=True)
        tofu.up()
        runs["tofu_plan_tuned"] = _typical(site, tofu.plan)
        runs["tofu_plan_default"] = _typical(site, partial(tofu.plan, "-parallelism=10"))
    quickest = min(runs[name]["seconds"] for name in ("tofu_plan_tuned", "tofu_plan_default"))
    return runs, [Target(f"{name}: tofu plan, s", runs[name]["seconds"], quickest) for name in ("up", "plan")]


def _unchanged(usage: Usage) -> Usage:
    said = json.loads(usage.output)
    if said.get("changes") or any(line["state"] != "unchanged" for line in said.get("resources", [])):
        raise BenchmarkError(f"There was something to do: {usage.output}")
    return usage


def _figures(site: Site, command: Callable[[], Usage]) -> Json:
    settle()
    asked = time.time()
    usage = command()
    calls = site.google_calls(asked)
    first_write = next((call["time"] for call in calls if _changes_a_resource(call)), None)
    figures = usage.figures | {"google_calls": len(calls)}
    return figures | ({"first_write_s": first_write - asked} if first_write else {})


def _changes_a_resource(call: Json) -> bool:
    return call["method"] in ("POST", "DELETE") and call["path"].startswith(("/compute/", "/v1/"))


def _typical(site: Site, command: Callable[[], Usage]) -> Json:
    runs = [_figures(site, command) for _ in range(REPEATS)]
    return {key: median(run[key] for run in runs) for key in runs[0]} | {"each_s": [run["seconds"] for run in runs]}
