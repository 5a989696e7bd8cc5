"""A booked window whose phases run in this process, at once, without Prefect."""

import asyncio
import secrets
from datetime import timedelta

from hightide.flows.closing import close_overdue, close_window
from hightide.flows.drain import drain_window
from hightide.flows.open import open_at_start
from hightide.flows.stage import stage_window
from hightide.flows.watch import look, repair, watch_until_drain
from hightide.planning.changes import find_changes
from hightide.resources.pods import DRAIN_ANNOTATION
from hightide.state.stored import now
from hightide.windows import commands
from hightide.windows.committing import as_up_would, commit, occasions
from hightide.windows.observe import pool_labels
from hightide.windows.phase import WindowRun
from hightide.windows.scheduling import Request, schedule
from hightide.workloads.keeper import Keeper
from tests.rig import (
    SLICE,
    config_of,
    create_state_bucket,
    eventually,
    kubernetes_of,
    names,
    record_of,
    session_of,
    writes,
)

RESERVED = SLICE | {"count": 2, "reservation": "block"}
QUICKLY = {"cloud_only": True, "skip_preflight": True}
ONE = [RESERVED | {"count": 1}]
OUTLIVE_A_CLOSE = {"bucket", "service_account"}
NEVER, AT_ONCE = {"grace": "100d"}, {"grace": "0s"}


def window_config(starts_in=-1, lasts=7200, window=None, **keys):
    start = now().replace(microsecond=0) + timedelta(seconds=starts_in)
    times = {"start": start, "end": start + timedelta(seconds=lasts)}
    return config_of(**{"pools": [RESERVED], "window": times | (window or {})} | keys)


def ending_later(config):
    window = config.window.model_copy(update={"end": config.window.end + timedelta(hours=1)})
    return config.model_copy(update={"window": window})


def book(config, replacing=None):
    return booking(config, replacing).windows


def booking(config, replacing=None):
    """The record's half of `schedule`."""
    session = session_of(config)
    create_state_bucket(session)
    wanted = occasions(session)
    request, pools = Request(wanted, secrets.token_hex(8), replacing), asyncio.run(pool_labels(session))
    for occasion in wanted:
        session.state.freeze(occasion.config)
    return asyncio.run(commit(session, lambda record: schedule(record, request, pools, now())))


def unschedule_keeping_pools(config):
    """The record's half of `unschedule --pools keep`."""
    session = session_of(config)
    pools = asyncio.run(pool_labels(session))
    return asyncio.run(commit(session, lambda record: commands.unschedule(record, None, "keep", False, pools, now())))


def plan_of(config):
    """What `plan` lists: it acts for the window that `up` would."""
    session = asyncio.run(as_up_would(session_of(config), no_window=False))
    return asyncio.run(find_changes(session, cloud_only=True)).changes


def pause_repairs(config, pause):
    asyncio.run(commit(session_of(config), lambda record: commands.pause_repairs(record, None, pause)))


def accelerator_nodes(config):
    return kubernetes_of(config).items("v1", "Node", labelSelector="cloud.google.com/gke-tpu-accelerator")


def slice_pools(sandbox):
    return [name for name in names(sandbox, "node_pool") if name != "system"]


def is_running(config, pod):
    found = kubernetes_of(config).get(pod)
    return bool(found) and found["status"]["phase"] == "Running" and "deletionTimestamp" not in found["metadata"]


def notice_of(config, pod):
    return kubernetes_of(config).get(pod)["metadata"].get("annotations", {}).get(DRAIN_ANNOTATION)


def deleted_pools(sandbox):
    deletions = (one["path"] for one in writes(sandbox.requests()) if one["method"] == "DELETE")
    return [path.partition("?")[0].rpartition("/")[2] for path in deletions if "/nodePools/" in path]


def slice_states(config, window):
    record = record_of(config).windows[window.id]
    return {name: event.state if event else "late" for name in record.slices for event in [record.latest(name)]}


class Window:
    def __init__(self, config, window_id=None):
        self.config, self.alerts = config, []
        self.id = window_id or book(config)[0].id

    @property
    def record(self):
        return record_of(self.config).windows[self.id]

    @property
    def alert_kinds(self):
        return [kind for kind, _ in self.alerts]

    @property
    def states(self):
        return slice_states(self.config, self)

    async def _notify(self, blocks, kind, subject, text):
        self.alerts.append((kind, text))

    def run(self, work, listener=None):
        async def phase():
            session = session_of(self.config, listener=listener, notify=self._notify)
            return await work(await WindowRun.of(session, self.id))

        return asyncio.run(phase())

    def stage(self):
        return self.run(stage_window)

    def open(self):
        return self.run(open_at_start)

    def look(self):
        """One turn of the watch, with its repairs done before it returns."""

        async def turn(phase):
            if await look(phase):
                await repair(phase)
                await look(phase)
            keeper = Keeper(phase)
            while await keeper.look():
                await asyncio.sleep(0.2)

        self.run(turn)

    def look_until(self, condition):
        eventually(lambda: self.look() or condition())

    def drain(self):
        self.end_in(self.record.terms.drain_before)
        return self.run(drain_window)

    def close(self):
        self.end_in(self.record.terms.close_before)
        return self.run(close_window)

    def run_to_its_end(self):
        """The watch, the drain and the close, each when the record says, with no time skipped."""
        self.run(watch_until_drain)
        self.run(drain_window)
        return self.run(close_window)

    def down_overdue(self):
        return asyncio.run(close_overdue(session_of(self.config, notify=self._notify)))

    def end_in(self, time):
        if self.record.end > now() + time:
            self.move(end=time.total_seconds())

    def move(self, **times):
        """Stands in for the passing of time: sets `start` or `end` to so many seconds from now."""
        moved = {key: now() + timedelta(seconds=seconds) for key, seconds in times.items()}
        moved |= {"booked": min(moved["start"], self.record.booked)} if "start" in moved else {}
        state = session_of(self.config).state
        state.update(lambda record: record.windows.update({self.id: record.windows[self.id].model_copy(update=moved)}))

    def age(self, seconds):
        """Stands in for the passing of time: makes the window and its events so much older."""

        def edit(record):
            window, by = record.windows[self.id], timedelta(seconds=seconds)
            window.start, window.booked = window.start - by, window.booked - by
            for event in window.timeline:
                event.time -= by

        session_of(self.config).state.update(edit)


def opened(config):
    window = Window(config)
    summary = window.open()
    assert summary.status == "ready", summary.problems
    return window
