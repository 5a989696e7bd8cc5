"""Windows with a given timeline, for the tests of the ledger and its page. Times are hours from the start."""

import io
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from itertools import count as numbers

from markdown_it import MarkdownIt
from rich.console import Console

from hightide.cli.window import show_report
from hightide.reporting.ledger import Report, ledger_of
from hightide.reporting.markdown import of_report
from hightide.state.jobs import Attempt, Idle, JobRecord
from hightide.state.windows import Event, WindowRecord

START = datetime(2026, 3, 1, tzinfo=UTC)
HOSTILE = '"><script>alert(1)</script><img src=x> [a](http://example.com) | **b** `c`\n# d'
_PODS = numbers()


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


def attempt(began, until, steps=(), ending=None, checkpoint=None, slices="a", **keys):
    """`steps` are (hour, step). It has ended at `until` if it has an `ending`, and otherwise was last seen then."""
    keys = {"pod": f"pod-{next(_PODS)}", "window": "w", "ended": ending and at(until), "read": at(until)} | keys
    keys |= {"steps": [(at(hour), step) for hour, step in steps], "ending": ending, "checkpoint": checkpoint}
    return Attempt(slices=list(slices), began=at(began), seen=at(until), **keys)


def ledger(events, now=1000, jobs=None, idle=None, **keys):
    """`jobs` gives each job's attempts, and `idle` each slice's (from, until)."""
    records = {name: JobRecord(job=name, since=START, attempts=attempts) for name, attempts in (jobs or {}).items()}
    idle = {name: [Idle(start=at(start), end=at(end)) for start, end in spans] for name, spans in (idle or {}).items()}
    return ledger_of(window(events, idle=idle, **keys), at(now), records)


def report(*ledgers):
    return Report(name="llm-run", simulated=False, windows=list(ledgers))


def parsed(markup):
    tags, text = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(markup)
    return tags, "".join(text)


def in_terminal(found):
    show_report(found, Console(file=(output := io.StringIO()), markup=False, soft_wrap=True))
    return output.getvalue()


def in_artifact(found):
    return parsed(MarkdownIt("commonmark").enable("table").render(of_report(found)))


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


def trained(name="pretrain"):
    """One job on two slices, which were usable for 74% of the window. It loses a host, and later hangs."""
    opening, closing = [(0, "starting"), (0.6, "validating"), (1, "usable")], [(9.4, "draining"), (9.9, "gone")]
    death = [(4, "dead", "node gke-b-1 is not Ready"), (4.5, "repairing"), (6, "usable")]
    attempts = [
        attempt(1, 4, [(1.5, 1), (2.5, 1000), (4, 2500)], "lost", 1500, "ab"),
        attempt(6, 7.5, [(6.25, 1501), (7.25, 2500)], "hung", 2500, "ab"),
        attempt(7.5, 9.8, [(7.9, 2501), (9.7, 4300)], "notice", 4310, "ab"),
    ]
    events = {"a": opening + closing, "b": opening + death + closing}
    return ledger(events, jobs={name: attempts}, idle={"a": [(4.25, 6)]}, evict_at=at(9.7), price_per_chip_hour=2)


def one_job_a_slice(count, name="train"):
    """The window of `troubled`, with a job on each slice. The first logs no steps, and the second is interrupted."""
    names = [f"{name}-{index}" for index in range(count)]
    jobs = {one: [attempt(1.3, 70.5, [(2, 1), (70.5, 9000)], "notice", 9000, [one])] for one in names}
    jobs[names[0]] = [attempt(1.3, 70.5, [], "notice", None, names[:1])]
    jobs[names[1]] = [
        attempt(1.3, 12, [(2, 1), (12, 1400)], "lost", 500, names[1:2]),
        attempt(21, 70.5, [(22, 501), (70.5, 7000)], "notice", 7000, names[1:2]),
    ]
    return troubled(count, name, jobs=jobs, evict_at=at(70.5))


def long_run():
    """30 days on 64 slices, with 200 attempts that each end with a lost host."""
    events, attempts = {f"train-{index}": [(0, "usable")] for index in range(64)}, []
    for index in range(200):
        began, first = index * 3.6, index * 2500 + 1
        steps = [(began + 0.2 + sample * 0.2, first + sample * 200) for sample in range(16)]
        attempts.append(attempt(began, began + 3.2, steps, "lost", first + 2499, events))
        events[f"train-{index % 64}"] += [(began + 3.2, "dead", "a node is not Ready"), (began + 3.6, "usable")]
    return ledger(events, hours=720, jobs={"pretrain": attempts})
