"""Windows with a given timeline, for the tests of the ledger and its page. Times are hours from the start."""

from datetime import UTC, datetime, timedelta

from hightide.reporting.ledger import Report, ledger_of
from hightide.state.record import Event, WindowRecord

START = datetime(2026, 3, 1, tzinfo=UTC)


def at(hour):
    return START + timedelta(hours=hour)


def window(events, hours=10, **keys):
    """`events` gives each slice's (hour, state) or (hour, state, detail). A slice has 8 chips."""
    timeline = [
        Event(slice=name, time=at(hour), state=state, detail="".join(detail))
        for name in events
        for hour, state, *detail in events[name]
    ]
    keys = {"state": "closed", "slices": dict.fromkeys(events, 8)} | keys
    return WindowRecord(id="w", booking="b", start=START, end=at(hours), timeline=timeline, **keys)


def ledger(events, now=1000, **keys):
    return ledger_of(window(events, **keys), at(now))


def report(*ledgers):
    return Report(name="llm-run", simulated=False, windows=list(ledgers))


def troubled(count, name="train", **keys):
    """Three days of `count` slices, at least four, in which every state occurs."""
    opening = [(0.4, "starting"), (0.9, "validating"), (1.3, "usable")]
    blind = [(30, "unknown", "the Kubernetes API answered 503"), (31.5, "usable")]
    closing = [(70, "draining"), (71, "gone")]
    names = [f"{name}-{index}" for index in range(count)]
    events = dict.fromkeys(names, opening + blind + closing)
    death = [(12, "dead", f"node gke-{names[1]}-153d3858-1 is not Ready"), (13.5, "repairing")]
    stockout = [(15, "waiting", "ZONE_RESOURCE_POOL_EXHAUSTED"), (19, "starting"), (20, "validating"), (21, "usable")]
    events[names[1]] = opening + death + stockout + blind + closing
    events[names[2]] = [(0.4, "starting"), (0.9, "unchecked"), (9, "usable"), *blind, *closing]
    events[names[3]] = [*opening, *blind, (40, "absent"), (44, "dead", "found 7 of 8 chips"), *closing]
    return ledger(events, hours=72, slices=dict.fromkeys(names, 256), price_per_chip_hour=8.4, **keys)
