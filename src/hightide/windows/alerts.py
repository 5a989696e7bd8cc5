"""The part of `decide` that says what people must be told about an open window."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from hightide.state.windows import WindowRecord
from hightide.windows.actions import Action, Alert, Note
from hightide.windows.health import Health, all_fail_alike
from hightide.windows.idle import idle_too_long
from hightide.windows.upkeep import is_budget_spent
from hightide.windows.words import in_utc

SLOW_AFTER = timedelta(minutes=8)
"""A slice that is only starting, or waiting for its first capacity, alerts after this long."""
BLIND_AFTER = timedelta(minutes=3)
BLIND, SEEING = "cannot be read", "can be read again"
_KINDS = ("not ready", "failed", "degraded", "maintenance")


def _trouble_told(window: WindowRecord) -> tuple[str, set[str]]:
    """Return the kind of the latest alert on health and the slices that it named, unless it said that all is well."""
    news = window.alerted.get("health", "")
    kind = next((kind for kind in _KINDS if news.startswith(kind)), "")
    return kind, set(news.removeprefix(kind).split()) if kind else set()


def alerts(
    window: WindowRecord,
    healths: list[Health],
    has_tried: bool,
    now: datetime,
    speed: float,
) -> Iterator[Action]:
    """Yield the alerts that are news. `has_tried` is whether the first attempt to open the window has ended."""
    if blind := [health for health in healths if health.state == "unknown"]:
        since = min(window.unusable_since(health.name) or now for health in blind)
        if now - since >= max(BLIND_AFTER / speed, timedelta(seconds=20)) and window.alerted.get("sight") != BLIND:
            text = f"The slices cannot be read, so a dead one would not be repaired: {blind[0].reason}"
            yield Alert(window.id, now, "sight", BLIND, text)
        return
    if window.alerted.get("sight") == BLIND:
        yield Alert(window.id, now, "sight", SEEING, "The slices can be read again.")
    yield from _of_health(window, healths, has_tried, now)
    taken = {one.name: one.reason for one in healths if one.is_taken and not one.facts.scales}
    yield from _of_names(window, now, "unchecked", "unchecked", taken, "It is checked when it is next free.")
    moved = {one.name: f"it runs on {one.facts.fallen_back_to}" for one in healths if one.facts.fallen_back_to}
    yield from _of_names(window, now, "fallback", "fell back", moved, "The entries before that one had no machines.")
    idle = {name: f"no pod has used its chips since {in_utc(since)}" for name, since in idle_too_long(window).items()}
    yield from _of_names(window, now, "idle", "idle", idle, "They are paid for all the same.")
    if all_fail_alike(healths) and not window.repairs_alike:
        stopped = {health.name: health.reason for health in healths}
        advice = "Every slice fails the same way, so new nodes would not help. The check is repeated."
    else:
        spent = f"its repair budget of {window.terms.budget} is spent"
        stopped = {health.name: spent for health in healths if is_budget_spent(window, health)}
        advice = "`hightide repairs --resume` renews the budget."
    if has_tried:
        yield from _of_names(window, now, "repairs", "repairs stopped", stopped, advice)


def _of_names(
    window: WindowRecord, now: datetime, topic: str, kind: str, troubles: Mapping[str, str], advice: str
) -> Iterator[Alert]:
    """Alert when a name is new to the topic, and forget those that have left it."""
    alert = Alert(window.id, now, topic, kind, f"{_lines(troubles)}\n{advice}", " ".join(troubles))
    if alert.news != window.alerted.get(topic, kind):
        yield replace(alert, quiet=troubles.keys() <= set(window.alerted.get(topic, "").removeprefix(kind).split()))


def _of_health(window: WindowRecord, healths: list[Health], has_tried: bool, now: datetime) -> Iterator[Action]:
    lost = {health.name: health for health in healths if not (health.is_ready or health.is_taken)}
    was, told = _trouble_told(window)
    broken = {name for name, one in lost.items() if one.state == "dead" or one.cause in ("capacity", "stockout")}
    slow = {name for name in lost if now - (window.unusable_since(name) or now) >= SLOW_AFTER}
    maintained = {name for name, one in lost.items() if one.state == "maintenance"}
    known = told | slow | maintained
    due = [name for name in lost if name in known or (has_tried and name in broken)]
    if due:
        mild = "maintenance" if maintained.issuperset(due) else "not ready"
        kind = mild if not broken else "failed" if len(broken) == len(healths) else "degraded"
        is_news = not told.issuperset(due) or (was in ("not ready", "maintenance") and bool(broken))
        text = f"{len(healths) - len(lost)} of {len(healths)} slices are usable.\n"
        text += _lines({name: health.reason for name, health in lost.items()})
        if is_news or told != set(due):
            yield Alert(window.id, now, "health", kind if is_news else was, text, " ".join(due), quiet=not is_news)
    elif window.opened and all(health.is_ready for health in healths):
        if was or "health" not in window.alerted:
            kind = "repaired" if was in ("failed", "degraded") else "ready"
            yield Alert(window.id, now, "health", kind, f"All {len(healths)} slices are validated and released.")
    elif told:
        yield Alert(window.id, now, "health", was, "", quiet=True)
    if window.opened and not lost and not window.was_ready:
        yield Note(window.id, now, {"was_ready": True})


def _lines(troubles: Mapping[str, str], most: int = 20) -> str:
    lines = [f"{name}: {reason}" for name, reason in troubles.items()]
    return "\n".join(lines[:most]) + f"\nand {len(lines) - most} more" * (len(lines) > most)


def untold(window: WindowRecord, names: Collection[str]) -> list[datetime]:
    """Return since when each of these slices has been unusable, if no alert has said so."""
    if window.alerted.get("sight") == BLIND:
        return []
    _, told = _trouble_told(window)
    return [since for name in names if name not in told and (since := window.unusable_since(name))]
