"""The rules of docs/metrics.md, judged by promtool on what the exporter says of made-up histories."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import yaml

from hightide.reporting.ledger import ledger_of
from hightide.reporting.metrics import HELP
from hightide.reporting.readings import JobReading, PoolReading, Reading, Snapshot, current_windows
from hightide.state.maintenance import Maintenance
from hightide.state.record import Record
from hightide.state.windows import EarlyEnd, Event, Terms, WindowRecord
from tests.rig import REPOSITORY
from tests.sandbox.metrics.rig import PROJECT, exposition, parsed, promtool, values

GUIDE = (REPOSITORY / "docs" / "metrics.md").read_text()
FILES = dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", GUIDE, re.S))
RULES = yaml.safe_load(FILES["hightide-rules.yml"])["groups"][0]["rules"]
MINUTES = 60


def at(minute):
    """promtool's clock starts at the epoch."""
    return datetime.fromtimestamp(minute * 60, UTC)


def window_at(minute, start=-60, end=600, **keys):
    terms = Terms.of().model_copy(update={"max_cost": 500})
    usual = {"id": "w", "state": "open", "was_ready": True, "watched": at(minute), "price_per_chip_hour": 2}
    usual |= {"slices": {"train": 8}, "timeline": [Event(slice="train", state="usable", time=at(start + 6))]}
    return WindowRecord(booking="b", start=at(start), end=at(end), terms=terms, **usual | keys)


def snapshot_at(minute, window=None, project=None, **cluster):
    """A cluster that trains in an open window, but for what is given."""
    record = window_at(minute, **window or {})
    pools, jobs = {"train": PoolReading("ready", 2, 2)}, {"llama": JobReading("running", 0, 100 + minute, 100)}
    reading = Reading("ready", pools, jobs, [(record, ledger_of(record, at(minute)))], at(minute))
    return replace(Snapshot(PROJECT, {"llm-run": replace(reading, **cluster)}, at(minute)), **project or {})


def job(state, step=100):
    return {"jobs": {"llama": JobReading(state, 0, step, 100)}}


DEAD = {"status": "degraded", "pools": {"train": PoolReading("dead", 2, 1)}}
WAITING = {"status": "degraded", "pools": {"train": PoolReading("waiting", 2, 0)}}
BLIND = {"status": "unknown", "pools": {"train": PoolReading()}, "jobs": {"llama": JobReading()}}
EARLY = EarlyEnd(reason="idle_timeout", detail="", decided=at(0), end=at(10))
NO_CLUSTER = {"status": "down", "pools": {}, "jobs": {}}

# What differs in each minute, and the one alert that must fire, with the minute from which it does.
HISTORIES = {
    "all is well": (lambda m: {}, None),
    "the exporter stops": (lambda m: None if m >= 10 else {}, ("ExporterDown", 15)),
    "the exporter restarts": (lambda m: None if 10 <= m < 13 else {}, None),
    "searches fail": (lambda m: {"project": {"searched": at(min(m, 10))}}, ("MetricsStale", 31)),
    "a search every five minutes": (lambda m: {"project": {"searched": at(m - m % 5)}}, None),
    "a bucket is denied": (lambda m: {"project": {"unsearched": int(m >= 10)}}, ("SearchIncomplete", 25)),
    "the cluster is unreadable": (lambda m: BLIND if m >= 10 else {}, ("ClusterUnknown", 20)),
    "one read fails": (lambda m: BLIND if m == 10 else {}, None),
    "a slice stays dead": (lambda m: DEAD if m >= 10 else {}, ("NodePoolDead", 20)),
    "a slice is repaired": (lambda m: DEAD if 10 <= m < 16 else {}, None),
    "a slice waits for capacity": (lambda m: WAITING if m >= 10 else {}, ("ClusterNotReady", 40)),
    "a job fails": (lambda m: job("failed") if m >= 10 else {}, ("JobFailed", 15)),
    "a failed job's cluster is down": (lambda m: NO_CLUSTER | job("failed") | {"window": {"state": "closed"}}, None),
    "a job hangs": (lambda m: job("running", min(m, 10)), ("JobStalled", 40)),
    "a job resumes": (lambda m: job("suspended" if m < 40 else "running"), None),
    "a job is done": (lambda m: job("succeeded"), None),
    "a window is far off": (lambda m: NO_CLUSTER | {"window": {"state": "scheduled", "start": 300}}, None),
    "no worker stages": (
        lambda m: NO_CLUSTER | {"window": {"state": "scheduled", "start": 190}},
        ("WindowNotStaged", 41),
    ),
    "a window is staged": (lambda m: {"window": {"state": "scheduled" if m < 25 else "staged", "start": 190}}, None),
    "a window is never ready": (lambda m: {"window": {"start": 0, "was_ready": False}}, ("WindowLate", 30)),
    "a window is ready in time": (lambda m: {"window": {"start": 0, "was_ready": m >= 20}}, None),
    "the watch dies": (lambda m: {"window": {"watched": at(min(m, 10))}}, ("WindowUnwatched", 26)),
    "a close fails": (lambda m: {"window": {"state": "closing", "end": 10, "watched": at(0)}}, ("WindowOverdue", 25)),
    "an early close fails": (lambda m: {"window": {"state": "closing", "early_end": EARLY}}, ("WindowOverdue", 25)),
    "a window closes": (lambda m: {"window": {"state": "closing" if m < 20 else "closed", "end": 10}}, None),
}


def as_test(name, history, firing):
    """A test for promtool: in every minute, the expected alert fires from its minute on, and no other does."""
    series = defaultdict(lambda: ["stale"] * MINUTES)
    for minute in range(MINUTES):
        changes = history(minute)
        series['up{job="hightide"}'][minute] = str(int(changes is not None))
        for sample in () if changes is None else parsed(exposition(snapshot_at(minute, **changes), at(minute))):
            labels = ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
            series[f"{sample.name}{{{labels}}}"][minute] = repr(sample.value)
    alert, since = firing or ("", MINUTES)
    expected = [{"labels": f'{{alertname="Hightide{alert}"}}', "value": 1}]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "name": name,
        "interval": "1m",
        "input_series": [{"series": key, "values": " ".join(points)} for key, points in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": f"{minute}m", "exp_samples": expected * (minute >= since)}
            for minute in range(MINUTES)
        ],
    }


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_promtool_accepts_the_guides_files(folder):
    promtool("check", "rules", "hightide-rules.yml", cwd=folder)
    promtool("check", "config", "prometheus.yml", cwd=folder)


def test_each_rule_fires_when_it_should_and_at_no_other_time(folder):
    assert {f"Hightide{firing[0]}" for _, firing in HISTORIES.values() if firing} == {one["alert"] for one in RULES}
    tests = [as_test(name, *case) for name, case in HISTORIES.items()]
    (folder / "tests.yml").write_text(json.dumps({"rule_files": ["hightide-rules.yml"], "tests": tests}))
    promtool("test", "rules", "tests.yml", cwd=folder)


def test_the_guide_and_its_rules_name_what_is_exported():
    text = exposition(snapshot_at(0, window={"maintenance": {"train": Maintenance(start=at(100))}}), at(0))
    exported = defaultdict(set)
    for sample in parsed(text):
        exported[sample.name] |= sample.labels.keys()
    rows = re.findall(r"^\| (`[a-z].*?) \|", GUIDE.partition("## The metrics")[2], re.M)
    documented = {f"hightide_{name}" for row in rows for name in re.findall(r"\w+", row)}
    assert documented == set(exported) == {f"hightide_{name}" for name in HELP}
    for rule in RULES:
        named = re.findall(r"hightide_\w+", rule["expr"])
        assert set(named) <= set(exported)
        assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) <= (
            exported[named[0]] if named else set()
        )


def test_chip_time_adds_up():
    text = exposition(snapshot_at(0), at(0))
    assert values(text, "window_paid_chip_seconds", "window") == {"w": 8 * 3600}
    assert values(text, "window_lost_chip_seconds", "cause")["late"] == pytest.approx(8 * 360)
    assert sum(values(text, "window_usable_chip_seconds", "use").values()) == pytest.approx(8 * 3240)
    assert values(text, "window_cost", "currency") == {"USD": 16}


def test_promtool_finds_no_fault_with_any_metric():
    promtool("check", "metrics", input=exposition(snapshot_at(0), at(0)))


def test_finished_windows_do_not_pile_up():
    day = 1440
    nights = [window_at(0, -n * day, 600 - n * day, id=f"night-{n}", state="closed") for n in range(1, 100)]
    others = [
        window_at(0, -500, -100, id="never-began", state="cancelled", timeline=[]),
        window_at(0, -200 * day, -199 * day, id="overdue"),
        window_at(0, day, 2 * day, id="booked", state="scheduled"),
    ]
    record = Record(windows={window.id: window for window in nights + others})
    assert [window.id for window in current_windows(record, at(0))] == ["night-1", "overdue", "booked"]
    assert [window.id for window in current_windows(record, at(601))] == ["overdue", "booked"]
