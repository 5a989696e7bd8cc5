from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

from markdown_it import MarkdownIt

from hightide.reporting.ledger import Report, as_html, ledger_of
from hightide.reporting.markdown import table
from hightide.state.record import Event, WindowRecord

START = datetime(2026, 3, 1, tzinfo=UTC)
HOSTILE = '"><script>alert(1)</script><img src=x> [a](http://example.com) | **b** `c`\n# d'


def window(detail="", **keys):
    changes = {
        "a": [(1, "starting"), (2, "usable"), (9, "draining"), (9.5, "gone")],
        "b": [(-1, "starting"), (1, "usable"), (4, "dead"), (6, "repairing"), (7, "usable"), (11, "gone")],
    }
    timeline = [
        Event(slice=name, state=state, time=START + timedelta(hours=hour), detail=detail)
        for name, events in changes.items()
        for hour, state in events
    ]
    times = {"start": START, "end": START + timedelta(hours=10), "state": "closed"}
    return WindowRecord(id="w", booking="b", slices={"a": 8, "b": 64}, timeline=timeline, **times, **keys)


def parsed(markup):
    tags, text = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(markup)
    return tags, "".join(text)


def test_every_paid_chip_hour_is_usable_or_has_a_cause():
    ledger = ledger_of(window(price_per_chip_hour=2))
    assert (ledger.paid_chip_hours, ledger.usable_chip_hours) == (720, 7 * 8 + 6 * 64)
    lost = {"waiting": 8, "starting": 72, "dead": 128, "repairing": 64, "draining": 4, "gone": 4}
    assert ledger.lost_chip_hours == lost
    assert (ledger.money.paid, ledger.money.lost["dead"]) == (1440, 256)
    assert [one.repairs for one in ledger.slices] == [0, 1]


def test_machines_without_a_reservation_cost_only_while_they_exist():
    ledger = ledger_of(window(unreserved=["a"]))
    assert (ledger.paid_chip_hours, ledger.money) == (8.5 * 8 + 640, None)


def test_text_stays_text_in_the_page():
    ledger = ledger_of(window(HOSTILE, cut_off=[HOSTILE], price_per_chip_hour=1, currency="<img>"))
    tags, text = parsed(as_html(Report(name="run", simulated=False, windows=[ledger])))
    assert not tags & {"script", "img", "link", "a"}
    assert text.count(HOSTILE) == 2


def test_text_stays_text_in_an_artifact():
    tags, text = parsed(MarkdownIt("commonmark").enable("table").render(table("Jobs", ["Job"], [[HOSTILE]])))
    assert tags == {"h2", "table", "thead", "tbody", "tr", "th", "td"}
    assert " ".join(HOSTILE.split()) in text
