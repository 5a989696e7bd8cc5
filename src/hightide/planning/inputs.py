"""What the record adds to a configuration: its pools' names, its window's maintenance exclusion and its quota."""

from datetime import timedelta

from hightide.resources.cluster import WINDOW_EXCLUSION
from hightide.resources.graph import GraphInputs
from hightide.session import Session
from hightide.spec.cluster import MaintenanceExclusion
from hightide.spec.config import Config
from hightide.spec.slices import Naming, Slice, SubBlocks, slices
from hightide.state.record import USER, Record, WindowRecord, now


def inputs_of(session: Session) -> GraphInputs:
    """Return the graph's inputs by the record as the session last read it."""
    return graph_inputs(session.state.record, session.config, session.window)


def slices_of(session: Session) -> list[Slice]:
    return slices(session.config, inputs_of(session).naming)


def graph_inputs(record: Record, config: Config, window: WindowRecord | None) -> GraphInputs:
    live = [window for window in record.windows.values() if window.is_live(now())]
    is_needed = any(window.state == "open" for window in live) or bool(record.pools_of(USER))
    hold = any(window.state == "draining" for window in live) and not is_needed
    suffix = window.suffix if window else ""
    naming = Naming(suffix, _choices(record, config, suffix))
    return GraphInputs(naming, [_exclusion(config, window)] if window else [], record.released, hold)


def _exclusion(config: Config, window: WindowRecord) -> MaintenanceExclusion:
    # GKE limits how long it can be kept from every upgrade, and offers the milder scope only on a channel.
    is_long = window.end - window.start > timedelta(days=29) and config.cluster.channel != "none"
    return MaintenanceExclusion(
        name=WINDOW_EXCLUSION + window.id,
        start=window.start - min(window.terms.stage_before, timedelta(days=1)),
        end=window.end,
        scope="no-minor-or-node-upgrades" if is_long else "no-upgrades",
    )


def _choices(record: Record, config: Config, suffix: str) -> dict[str, SubBlocks]:
    """Return the recorded sub-blocks, less those of pools that have left the configuration, which are free again."""
    suffixes = {"", suffix, *(window.suffix for window in record.windows.values())}
    in_use = {Naming(suffix).choice_key(pool) for pool in config.pools if pool.sub_blocks == "auto"}
    return {
        key: chosen
        for key, chosen in record.sub_blocks.items()
        if key in in_use or max(filter(key.endswith, suffixes), key=len) != suffix
    }
