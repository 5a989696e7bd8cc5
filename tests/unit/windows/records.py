"""Records for the tables, made by the production commands. Times are minutes from the first window's start."""

from datetime import UTC, datetime, timedelta

from hightide.spec.config import Config
from hightide.state.checks import Check, Verdict
from hightide.state.record import CLUSTER, Record, Release
from hightide.state.windows import Event
from hightide.windows import turns
from hightide.windows.decide import Observed
from hightide.windows.health import Facts
from hightide.windows.scheduling import Occasion, Request, next_occurrences, schedule

FIRST, NEXT_NIGHT = "20270301-220000", "20270302-220000"
NIGHTLY = {"cron": "0 22 * * *", "timezone": "UTC", "duration": "8h"}
ON_DEMAND = {"capacity": "on-demand"}
POOLS = {
    "tpu": {"machine_type": "ct6e-standard-4t", "topology": "4x4", "count": 2},
    "gpu": {"machine_type": "g2-standard-4", "nodes": 2},
    "spare": {"machine_type": "ct6e-standard-4t", "topology": "4x4", "capacity": "flex-start", "fallback": [ON_DEMAND]},
    "cpu": {"machine_type": "n2-standard-8", "nodes": 1},
}


def at(minutes):
    return datetime(2027, 3, 1, 22, tzinfo=UTC) + timedelta(minutes=minutes)


def once(start=0, end=480):
    return {"start": at(start).isoformat(), "end": at(end).isoformat()}


def config(window, pools="tpu", **keys):
    return Config.model_validate(
        {
            "name": "lab",
            "project": "example-project",
            "zone": "us-east5-b",
            "pools": [{"name": name, **POOLS[name]} for name in pools.split()],
            "window": window and window | {"alerts": {"notify": ["slack-webhook/ops"]}},
        }
        | keys
    )


def labels(record):
    return dict.fromkeys(record.owners, "")


def book(record, window, pools="tpu", now=-600, replace=None, **keys):
    asked = config(window, pools, **keys)
    times = asked.window
    occasions = next_occurrences(asked, at(now)) if times.cron else [Occasion(asked, *times.times(at(now)))]
    return schedule(record, Request(occasions, f"{window}{now}", replace), labels(record), at(now))


def verdict(cause="", basis="uids"):
    check = Check(kind="devices", target="slice", status="failed" if cause else "passed", cause=cause, reason=cause)
    return Verdict(basis=basis, checks=[check])


def facts(name="tpu-0", **fields):
    return Facts(name, **{"pool": "there", "nodes": 4, "basis": "uids"} | fields)


def make_ready(record, window_id=FIRST):
    """Put a window in the state in which a good opening leaves it."""
    window = record.windows[window_id]
    window.state, window.opened, window.was_ready, window.watched = "open", True, True, window.start
    window.alerted["health"] = "ready"
    for name in (CLUSTER, *window.shared, *window.slices):
        record.owners.setdefault(name, window_id)
    for name in window.slices:
        record.verdicts[f"slice/{name}"], record.released[name] = verdict(), Release(flavor="any", quota={})
        window.add(Event(time=window.start, slice=name, state="usable"))
    return record


def opened(window=None, pools="tpu", **keys):
    return make_ready(book(Record(), window or once(), pools, **keys).record)


def look(record, now, slices=None, window_id=FIRST, **seen):
    """Decide as a run does, and record what needs no lock."""
    if slices:
        record.windows[window_id].watched = at(now)
    observed = Observed(**{"pools": labels(record)} | seen, slices={window_id: slices} if slices else {})
    actions = turns.due(record, observed, at(now), window_id)
    notes = [action for action in actions if isinstance(action, turns.WITHOUT_LOCK)]
    turns.note(record, notes, record.windows[window_id].model_copy())
    return actions


def carry_out(record, actions):
    for action in actions:
        action.begin(record)
        action.succeed(record)
    return actions


def told(actions):
    """Put the alerts and the work in a few words each."""
    words = []
    for action in actions:
        kind = type(action).__name__
        if kind == "Alert":
            words += [] if action.quiet else [f"alert {action.kind}"]
        elif kind == "GiveNotice":
            words.append(" ".join([kind, *action.paid, *action.others]))
        elif kind not in ("Mark", "Note", "ReadMeter"):
            words.append(" ".join([kind, *getattr(action, "pools", ()), getattr(action, "slice", "")]).strip())
    return words
