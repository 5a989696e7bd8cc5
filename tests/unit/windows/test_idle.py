"""How looks at a slice become its idle spans. Times are minutes from the start."""

import pytest

from hightide.windows.idle import SPANS_KEPT, idle_too_long, note_idle
from tests.ledgers import at, window


def after(looks, **keys):
    """`looks` says, by minute, whether the slice was idle."""
    found = window({"a": []}, **keys)
    for minute, is_idle in looks.items():
        note_idle(found, {"a": is_idle}, at(minute / 60))
    return found


SPANS = {
    "busy": ({0: False, 1: False}, []),
    "idle": ({0: False, 1: True, 2: True}, [(1, 2, False)]),
    "idle twice": ({0: True, 1: False, 2: False, 3: True}, [(0, 1, True), (3, 3, False)]),
    "idle before and after nobody looked": ({0: True, 1: True, 9: True}, [(0, 1, True), (9, 9, False)]),
    "busy after nobody looked": ({0: True, 1: True, 9: False}, [(0, 1, True)]),
}


@pytest.mark.parametrize(("looks", "expected"), SPANS.values(), ids=SPANS)
def test_idle_spans(looks, expected):
    spans = [(span.start, span.end, span.is_over) for span in after(looks).idle.get("a", [])]
    assert spans == [(at(start / 60), at(end / 60), is_over) for start, end, is_over in expected]


def test_the_shortest_spans_are_dropped_first():
    spans = after({0: True} | {minute: minute % 2 == 0 for minute in range(3, 3 * SPANS_KEPT)}).idle["a"]
    assert (len(spans), spans[0].end) == (SPANS_KEPT, at(3 / 60))


@pytest.mark.parametrize(
    ("beyond", "is_idle", "dropped", "expected"),
    [(0, True, [], {"a": at(0)}), (-1, True, [], {}), (0, False, [], {}), (0, True, ["a"], {})],
)
def test_which_slices_have_been_idle_too_long(beyond, is_idle, dropped, expected):
    last = int(window({}).terms.idle_after.total_seconds() / 60) + beyond
    assert idle_too_long(after(dict.fromkeys(range(last), True) | {last: is_idle}, dropped=dropped)) == expected
