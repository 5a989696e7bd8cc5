"""Prices, what is refused for their sake, the estimate and the report's money."""

import pytest
from pydantic import ValidationError

from hightide.reporting import markdown
from hightide.reporting.cost import cost_of
from hightide.reporting.ledger import ledger_of
from hightide.reporting.ledger_text import notes, source_rows, total_rows
from hightide.reporting.page import as_html
from hightide.reporting.summary import Summary
from hightide.spec import prices
from hightide.spec.config import Config
from hightide.spec.fallback import Source
from hightide.spec.loading import Source as File
from hightide.spec.loading import as_data, as_frozen, from_frozen, load
from hightide.state.windows import Choice, Event, WindowRecord
from hightide.windows.scheduling import Occasion, draft
from tests.ledgers import START, at, parsed, report

V6E = {"name": "a", "machine_type": "ct6e-standard-4t", "topology": "4x4"}
H200 = {"name": "a", "machine_type": "a3-ultragpu-8g", "nodes": 2}
TEN_HOURS = {"start": START, "duration": "10h"}
JOB = {"name": "learn", "run": "workload", "pool": "a", "image": "trainer"}
ZONE = "us-east5-b"


def config(pool=V6E, window=None, **keys):
    times = {} if "future_reservation" in (window or {}) else TEN_HOURS
    data = {"name": "lab", "project": "example-project", "zone": ZONE, "pools": [pool]}
    return Config.model_validate(data | {"window": times | (window or {})} | keys)


def booked(asked, reservation=""):
    return draft(Occasion(asked, START, at(10), reservation or asked.window.future_reservation or ""), START)


def estimate(*arguments, **keys):
    return cost_of(asked := config(*arguments, **keys), booked(asked))


@pytest.mark.parametrize(
    ("pool", "window", "own", "per_hour", "worst"),
    [
        (V6E | {"count": 2}, {}, {}, 86.4, 86.4),
        (V6E | {"capacity": "flex-start"}, {}, {}, 21.6, 21.6),
        (V6E | {"capacity": "queued"}, {}, {}, 21.6, 21.6),
        (V6E | {"capacity": "spot"}, {}, {}, None, None),
        (V6E | {"capacity": "spot"}, {}, {"V6E": {"Spot": 1}}, 16, 16),
        (V6E | {"reservation": "r"}, {}, {}, 43.2, 43.2),
        (V6E | {"reservation": "r"}, {}, {"v6e": {"on_demand": 2}}, 32, 32),
        (V6E | {"reservation": "r"}, {}, {"v6e": {"on-demand": 2, "reservation": 1}}, 16, 16),
        (V6E | {"reservation": "r"}, {"future_reservation": "r"}, {}, 30.24, 30.24),
        (V6E | {"reservation": "other"}, {"future_reservation": "r"}, {}, 43.2, 43.2),
        (V6E | {"capacity": "flex-start", "fallback": [{"capacity": "on-demand"}]}, {}, {}, 21.6, 43.2),
        (V6E | {"fallback": [{"capacity": "spot"}]}, {}, {}, 43.2, None),
        (V6E | {"reservation": "r", "fallback": [{"capacity": "flex-start"}]}, {}, {}, 43.2, 64.8),
        (V6E | {"autoscale": {"min": 0}, "nodes": 0}, {}, {}, 0, 43.2),
        (V6E, {"price_per_chip_hour": 1}, {"v6e": {"on-demand": 2}}, 16, 16),
        (V6E | {"capacity": "spot", "fallback": [{"capacity": "on-demand"}]}, {"price_per_chip_hour": 1}, {}, 16, 43.2),
        (V6E, {"currency": "EUR"}, {}, None, None),
        (V6E | {"fallback": [{"capacity": "flex-start"}]}, {"currency": "EUR", "price_per_chip_hour": 2}, {}, 32, None),
        (H200, {}, {}, None, None),
        (H200 | {"reservation": "r"}, {"future_reservation": "r"}, {}, 118.72, 118.72),
    ],
)
def test_the_estimate(pool, window, own, per_hour, worst):
    cost = estimate(pool, window, prices=own)
    assert (cost.per_hour, cost.worst_per_hour) == (per_hour, worst)
    assert (cost.window, cost.worst_window) == pytest.approx((per_hour and per_hour * 10, worst and worst * 10))
    assert ("unknown" in cost.headline) == (worst is None)


def test_a_reservation_with_another_name_than_its_future_reservation_is_in_calendar_mode():
    asked = config(V6E | {"reservation": "made"}, {"future_reservation": "asked"})
    assert cost_of(asked, booked(asked, "made")).per_hour == 30.24


def test_each_price_says_where_it_comes_from():
    cost = estimate(V6E | {"fallback": [{"capacity": "spot"}]})
    text = markdown.of_summary("up", Summary(status="ready", cost=cost)).replace("\\", "")
    assert "| a | 16 v6e | on-demand | 2.70 USD (list price) | 43.20 USD |" in text
    assert "cloud.google.com/tpu/pricing, as of October 2026" in text
    assert "Give yours as `prices: {v6e: {spot: PRICE}}`" in text
    gpus = estimate(H200 | {"reservation": "r"}, {"future_reservation": "r"})
    assert "Google has not confirmed it" in gpus.notes[0]
    assert cost_of(config({"name": "a", "machine_type": "n2-standard-8"}), None) is None
    assert "no effect: `max_cost`" in cost_of(config(window={"max_cost": 99}), None).notes[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prices": {"v6": {"spot": 1}}}, "did you mean `v6e`"),
        ({"prices": {"v6e": {"ondemand": 1}}}, "did you mean `on-demand`"),
        ({"prices": {"v6e": {}}}, "has no price"),
        ({"prices": {"v6e": {"spot": 0}}}, "greater than 0"),
        ({"window": {"close_when_done": True}}, "needs a job with `run: workload`"),
        ({"window": {"idle_timeout": "0s"}}, "must be longer than 0"),
        ({"window": {"future_reservation": "r", "idle_timeout": "1h"}}, "give up the future reservation r"),
        ({"pool": V6E | {"reservation": "r"}, "window": {"close_when_done": True}, "jobs": [JOB]}, "give up the res"),
        (
            {"pool": V6E | {"reservation": "r", "fallback": [{"capacity": "on-demand"}]}, "window": {"max_cost": 999}},
            "give up the reservation of the pool a",
        ),
        ({"pool": V6E | {"fallback": [{"capacity": "spot"}]}, "window": {"max_cost": 999}}, "no spot price is known"),
        ({"window": {"max_cost": 999, "currency": "EUR"}}, "in EUR, as list prices are in USD"),
        ({"window": {"max_cost": 25}}, "take up to 35m, at up to 43.20 USD an hour. Give more than 26"),
        ({"pool": {"name": "a", "machine_type": "n2-standard-8"}, "window": {"max_cost": 9}}, "no pool has any"),
        ({"window": {"end": at(5)}}, "exactly one of"),
        ({"window": {"cron": "0 22 * * *", "timezone": "UTC"}}, "exactly one of"),
        ({"window": {"start": None}}, "exactly one of"),
        ({"window": {"start": "now", "duration": None}}, "or give `duration`"),
        ({"window": {"start": "now", "duration": "0s"}}, "must be longer than 0"),
        ({"window": {"start": "now", "duration": "10m"}}, "not shorter than the window"),
        ({"window": {"start": "soon"}}, "must be a time"),
    ],
)
def test_what_is_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        config(**keys)


def test_a_reservation_that_is_only_a_fallback_allows_a_cap():
    assert estimate(V6E | {"fallback": [{"reservation": "r"}]}, {"max_cost": 26}).max_cost == 26


def test_start_now_stays_a_word_when_it_is_frozen():
    asked = config(window={"start": " Now"})
    assert as_data(from_frozen(as_frozen(asked)))["window"] == {"start": "now", "duration": "10h"}
    assert asked.window.times(at(1.5)) == (at(1.5), at(11.5))
    assert load(File("capped", window={"start": START.isoformat()})).config.window.times(at(3)) == (START, at(8))


def ran(pool, events, choices=(), window=None):
    record = booked(config(pool, window))
    record.state = "closed"
    record.timeline = [Event(slice="a", time=at(hour), state=state) for hour, state in events]
    for hour, capacity in choices:
        record.choose("a", Choice(source=Source(capacity, ZONE), since=at(hour), is_filled=True))
    return ledger_of(WindowRecord.model_validate_json(record.model_dump_json()), at(99))


MOVED = [(0, "waiting"), (1, "usable"), (4, "dead"), (5, "waiting"), (6, "usable"), (9, "gone")]


def test_the_report_prices_each_hour_by_what_the_slice_ran_on():
    pool = V6E | {"fallback": [{"capacity": "flex-start"}]}
    ledger = ran(pool, MOVED, [(0, "flex-start"), (5, "on-demand")])
    assert (ledger.money.paid, ledger.money.usable) == pytest.approx((4 * 21.6 + 3 * 43.2, 3 * 21.6 + 3 * 43.2))
    assert (ledger.money.lost, ledger.incidents[-1].money) == ({"dead": pytest.approx(21.6)}, pytest.approx(21.6))
    assert ("lost: dead", "16.00", "14.3%", "21.60 USD") in total_rows(ledger)
    assert source_rows(ledger) == [
        ("a", f"v6e, flex-start in {ZONE}", "64.00", "1.35 USD (list price)", "86.40 USD"),
        ("a", f"v6e, on-demand in {ZONE}", "48.00", "2.70 USD (list price)", "129.60 USD"),
    ]
    assert "64.00 chip-hours at 1.35 USD (list price): 86.40 USD" in parsed(as_html(report(ledger)))[1]


def test_a_slice_that_falls_back_from_its_reservation_pays_for_both():
    ledger = ran(V6E | {"reservation": "r", "fallback": [{"capacity": "flex-start"}]}, MOVED, [(5, "flex-start")])
    assert (ledger.paid_chip_hours, ledger.money.paid) == (160, pytest.approx(10 * 43.2 + 3 * 21.6))
    assert ("a", "v6e, reservation r, billed and not used", "48.00") in [row[:3] for row in source_rows(ledger)]


def test_an_unknown_price_leaves_the_total_unknown_only_if_it_was_paid():
    pool = V6E | {"fallback": [{"capacity": "spot"}]}
    assert ran(pool, MOVED).money.paid == pytest.approx(7 * 43.2)
    ledger = ran(pool, MOVED, [(5, "spot")])
    assert (ledger.money, [row[-1] for row in source_rows(ledger)]) == (None, ["172.80 USD", "unknown"])
    assert "No spot price in USD is known for v6e" in notes(ledger)[-1]


def test_a_window_keeps_the_prices_that_it_was_booked_with(monkeypatch):
    window = booked(asked := config())
    window.timeline = [Event(slice="a", time=START, state="usable")]
    monkeypatch.setitem(prices.LIST_PRICES, "v6e", {"on-demand": 9})
    assert (cost_of(asked, None).per_hour, cost_of(asked, window).per_hour) == (144, 43.2)
    assert ledger_of(window, at(1)).money.paid == pytest.approx(43.2)
