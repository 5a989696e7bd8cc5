"""`python -m benchmarks [CASE...]`"""

import json
import os
import platform
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated

import psutil
import typer

from benchmarks import goodput, isolation, race, recovery, scale, staged, start, tofu
from benchmarks.bench import CHECK_SECONDS, DURATIONS, Bench
from benchmarks.chart import chart
from benchmarks.isolation import BenchmarkError
from benchmarks.targets import Measured
from hightide.local import programs
from hightide.local.server import prefect_api, stop_if_idle
from hightide.sandbox import client
from hightide.spec.values import Json

CASES: dict[str, Callable[[Bench], Measured]] = {
    "start": start.start,
    "nothing-to-do": race.nothing_to_do,
    "staged": staged.staged,
    "recovery": recovery.recovery,
    "64x16": partial(scale.scale, slices=64, hosts=16),
    "256x2": partial(scale.scale, slices=256, hosts=2),
    "up-and-down": race.up_and_down,
    "goodput": lambda _: goodput.goodput(),
}
_HEADLINE = ("floor_s", "hightide_s", "tofu_default_s", "tofu_tuned_s")


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(CASES)}.", show_default="all")] = None,
    out: Annotated[Path, typer.Option(help="Where bench.json and bench.svg go.")] = Path("build"),
) -> None:
    """Measure hightide in the sandbox. Cases that are not run keep their earlier results."""
    if unknown := set(cases or ()) - CASES.keys():
        raise typer.BadParameter(f"there is no case {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    programs.install_all()
    tofu.install()
    if not isolation.is_isolated():
        if obstacle := isolation.obstacle():
            raise BenchmarkError(f"The benchmark cannot run: {obstacle}")
        command = isolation.isolated([sys.executable, "-m", "benchmarks", *sys.argv[1:]])
        os.execvp(command[0], command)
    out.mkdir(parents=True, exist_ok=True)
    file = out / "bench.json"
    results: Json = json.loads(file.read_text())["cases"] if file.exists() else {}
    with _bench() as bench:
        for name in dict.fromkeys(cases or CASES):
            figures, targets = CASES[name](bench)
            when = datetime.now(UTC).isoformat(timespec="seconds")
            results[name] = figures | {"targets": [target.as_json for target in targets], "measured": when}
            _write(results, file)
            for target in targets:
                print(target.verdict(name), flush=True)
    print(f"The cloud's durations were simulated. See {file}.")


@contextmanager
def _bench() -> Iterator[Bench]:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)))
        # An installed hightide has its bytecode.
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "PYTHONDONTWRITEBYTECODE"))]:
            del os.environ[name]
        os.environ["HIGHTIDE_HOME"] = str(folder)
        stack.callback(stop_if_idle)
        stack.enter_context(prefect_api())
        sandbox = client.start(folder, speed=1)
        stack.callback(sandbox.stop)
        yield Bench(sandbox, folder)


def _write(results: Json, file: Path) -> None:
    first = results.get("up-and-down")
    report = {
        **{key: first[key] for key in _HEADLINE if first},
        "simulated_durations_s": DURATIONS | {"check": CHECK_SECONDS},
        "machine": _machine(),
        "cases": results,
    }
    rounded = json.loads(json.dumps(report), parse_float=lambda text: round(float(text), 2))
    file.write_text(json.dumps(rounded, indent=2) + "\n")
    if first:
        file.with_suffix(".svg").write_text(chart(first), encoding="utf-8")


def _machine() -> Json:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": psutil.virtual_memory().total / 1e9,
        "python": platform.python_version(),
        "prefect": metadata.version("prefect"),
        **tofu.VERSIONS,
    }


if __name__ == "__main__":
    try:
        typer.run(main)
    except (BenchmarkError, programs.ProgramError) as error:
        sys.exit(str(error))
