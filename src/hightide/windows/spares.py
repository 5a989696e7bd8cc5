"""Moving a slice off a degraded sub-block, where it would only die again."""

from collections.abc import Callable

from hightide.cloud import reservations
from hightide.planning.inputs import graph_inputs
from hightide.planning.sub_blocks import spare_sub_blocks
from hightide.session import Session
from hightide.spec.slices import Slice, slices
from hightide.state.record import Record


def move_to_spare(session: Session, slice_: Slice) -> Callable[[Record], None] | None:
    """Return the edit that moves a slice of the session's window to a spare sub-block, unless its own is healthy."""
    window = session.window
    assert window is not None and slice_.reservation is not None
    listed = reservations.sub_blocks(session.cloud.google, slice_.reservation, slice_.zones[0])
    if any(block.key == slice_.sub_block_key and block.healthy for block in listed):
        return None
    taken = {path for chosen in session.state.record.sub_blocks.values() for path in chosen.values()}
    spares = spare_sub_blocks(session.cloud, session.config, slice_.pool, taken, len(listed), healthy_only=True)

    def move(record: Record) -> None:
        naming = graph_inputs(record, session.config, window).naming
        chosen = record.sub_blocks.get(naming.choice_key(slice_.pool), {})
        spare = next((key for key in spares if key not in chosen), None)
        if spare and chosen.pop(slice_.sub_block_key or "", None):
            chosen[spare] = spares[spare]
            successor = next(
                other
                for other in slices(session.config, naming)
                if (other.pool, other.sub_block_key) == (slice_.pool, spare)
            )
            record.windows[window.id].rename(slice_.name, successor.name)
            for attempt in (one for job in record.jobs.values() for one in job.attempts if one.window == window.id):
                attempt.slices = [successor.name if name == slice_.name else name for name in attempt.slices]

    return move
