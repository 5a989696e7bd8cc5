"""The exporter's output, and Prometheus' own tool to judge it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from hightide.reporting.metrics import SnapshotCollector
from hightide.state.stored import now

PROJECT = "example-project"


def promtool(*arguments, **options):
    program = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
    if program is None:
        pytest.skip("promtool is neither on PATH nor in .venv/bin, where .ci/run puts it")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def exposition(snapshot, time=None):
    registry = CollectorRegistry()
    registry.register(SnapshotCollector(lambda: snapshot, lambda: time or now()))
    return generate_latest(registry).decode()


def parsed(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(text, name, by):
    return {one.labels[by]: one.value for one in parsed(text) if one.name == f"hightide_{name}"}


def states(text, name, by="cluster_name"):
    """The state whose series is 1, for a metric that has one for each."""
    found = [one.labels for one in parsed(text) if one.name == f"hightide_{name}" and one.value]
    assert len({labels[by] for labels in found}) == len(found)
    return {labels[by]: labels[name.rpartition("_")[2]] for labels in found}
