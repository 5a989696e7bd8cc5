"""Which run carries out which of `decide`'s actions, and how it records them. These functions edit the record.

A run reads the record, observes, and decides. It sends the alerts and records the notes at once. For the rest it takes
the lock, observes again, and commits `begin_locked`; then it does the work, and commits `conclude`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from hightide.state.record import Record
from hightide.state.windows import WindowRecord
from hightide.windows.actions import (
    Action,
    Alert,
    Close,
    Delete,
    EndEarly,
    Evict,
    GiveNotice,
    Mark,
    Move,
    Note,
    NoteMaintenance,
    OnSlice,
    Open,
    ReadMeter,
    Stage,
)
from hightide.windows.booking import settle
from hightide.windows.decide import Observed, decide

WITHOUT_LOCK = (Alert, Note, NoteMaintenance, Mark, Move, ReadMeter, EndEarly)
WORK: dict[str, tuple[type[Action], ...]] = {
    "preflight": (),
    "stage": (Stage,),
    "open": (Open,),
    "watch": (Open, OnSlice),
    "drain": (GiveNotice, Evict),
    "close": (GiveNotice, Delete, Close),
}
"""By phase, the actions for which it takes the lock. Every run also does a close's work for windows that have ended."""


@dataclass(frozen=True)
class Begun:
    action: Action
    window: WindowRecord
    """As it was when the action began."""


def due(record: Record, observed: Observed, now: datetime, window_id: str) -> list[Action]:
    """Settle the record, and list what is due in one window."""
    settle(record, observed.pools, now)
    return [action for action in decide(record, observed, now) if action.window == window_id]


def note(record: Record, actions: Sequence[Action], decided_on: WindowRecord) -> None:
    """Record the actions that need no lock. Leave out an alert that could not be sent, so that it is due again."""
    if _is_same(record, decided_on):
        for action in actions:
            action.begin(record)
            action.succeed(record)


def begin_locked(record: Record, observed: Observed, now: datetime, window_id: str, phase: str) -> list[Begun]:
    """Decide again, on the very record that is about to be written, and begin the phase's work."""
    work = [action for action in due(record, observed, now, window_id) if isinstance(action, WORK[phase])]
    for action in work:
        action.begin(record)
    return [Begun(action, record.windows[window_id].model_copy()) for action in work]


def conclude(record: Record, begun: Begun, succeeded: bool, now: datetime) -> None:
    """Record how an action ended, unless a command has changed its window meanwhile."""
    if _is_same(record, begun.window):
        begun.action.succeed(record) if succeeded else begun.action.fail(record, now)


def overdue(record: Record, now: datetime) -> list[str]:
    """List the windows that have ended and are not closed, the earliest first."""
    ended = (window for window in record.unfinished if window.actual_end <= now)
    return [window.id for window in sorted(ended, key=lambda window: window.actual_end)]


def _is_same(record: Record, was: WindowRecord) -> bool:
    window = record.windows.get(was.id)
    if window is None or not window.is_unfinished:
        return False
    return all(getattr(window, name) == getattr(was, name) for name in ("booking", "start", "end", "digest", "suffix"))
