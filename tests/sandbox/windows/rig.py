"""A booked window whose phases run in this process, at once, without Prefect."""

import asyncio
from datetime import timedelta

from hightide.flows.close import close_window
from hightide.flows.drain import drain_window
from hightide.flows.open import open_at_start
from hightide.flows.stage import stage_window
from hightide.flows.watch import look_once
from hightide.state.record import now
from hightide.windows import booking
from hightide.windows.phase import WindowRun
from tests.rig import SLICE, config_of, create_state_bucket, eventually, kubernetes_of, record_of, session_of, writes

RESERVED = SLICE | {"count": 2, "reservation": "block"}
OUTLIVE_A_CLOSE = {"bucket", "service_account"}
NEVER = {"grace": "100d"}


def window_config(starts_in=-1, lasts=7200, window=None, **keys):
    start = now().replace(microsecond=0) + timedelta(seconds=starts_in)
    times = {"start": start, "end": start + timedelta(seconds=lasts)}
    return config_of(**{"pools": [RESERVED], "window": times | (window or {})} | keys)


def book(config, **options):
    session = session_of(config)
    create_state_bucket(session)
    return asyncio.run(booking.book(session, **options))[0]


def accelerator_nodes(config):
    return kubernetes_of(config).items("v1", "Node", labelSelector="cloud.google.com/gke-tpu-accelerator")


def deleted_pools(sandbox):
    deletions = (one["path"] for one in writes(sandbox.requests()) if one["method"] == "DELETE")
    return [path.partition("?")[0].rpartition("/")[2] for path in deletions if "/nodePools/" in path]


def slice_states(config, window):
    """A slice waits until its first event, as in the ledger."""
    record = record_of(config).windows[window.id]
    return {name: event.state if event else "waiting" for name in record.slices for event in [record.latest(name)]}


class Window:
    def __init__(self, config):
        self.config, self.alerts = config, []
        self.id = book(config)[0].id

    @property
    def record(self):
        return record_of(self.config).windows[self.id]

    @property
    def alert_kinds(self):
        return [kind for kind, _ in self.alerts]

    @property
    def states(self):
        return slice_states(self.config, self)

    def run(self, work, listener=None):
        async def notify(config, kind, subject, text):
            self.alerts.append((kind, text))

        async def phase():
            session = session_of(self.config, listener=listener, notify=notify)
            return await work(await WindowRun.of(session, self.id))

        return asyncio.run(phase())

    def stage(self):
        return self.run(stage_window)

    def open(self):
        return self.run(open_at_start)

    def look(self):
        self.run(look_once)

    def look_until(self, condition):
        eventually(lambda: self.look() or condition())

    def drain(self):
        return self.run(drain_window)

    def close(self):
        return self.run(close_window)

    def move(self, **times):
        """Stands in for the passing of time: sets `start` or `end` to so many seconds from now."""
        moved = {key: now() + timedelta(seconds=seconds) for key, seconds in times.items()}
        state = session_of(self.config).state
        state.update(lambda record: record.windows.update({self.id: record.windows[self.id].model_copy(update=moved)}))


def opened(config):
    window = Window(config)
    summary = window.open()
    assert summary.status == "ready", summary.problems
    return window
