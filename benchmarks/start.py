"""The commands that need no cloud must not pay for its libraries."""

import os
from pathlib import Path
from statistics import median

from benchmarks.bench import HIGHTIDE, Bench
from benchmarks.processes import measure
from benchmarks.targets import Measured, Target

HEAVY = {"prefect", "google", "googleapiclient", "grpc", "proto", "kubernetes"}
COMMANDS = {"help": ["--help"], "render": ["render", "tpu7x"]}


def start(bench: Bench) -> Measured:
    figures, targets = {}, []
    for name, arguments in COMMANDS.items():
        heavy = sorted(HEAVY & packages_imported(arguments, bench.folder))
        seconds = median(measure([HIGHTIDE, *arguments], bench.folder).seconds for _ in range(5))
        figures[name] = {"seconds": seconds, "heavy_imports": heavy}
        targets.append(Target(f"{name}: packages of Prefect, Google or Kubernetes imported", len(heavy), 0))
    return figures, targets


def packages_imported(arguments: list[str], folder: Path) -> set[str]:
    listing = measure([HIGHTIDE, *arguments], folder, os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).errors
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in listing.splitlines()}
