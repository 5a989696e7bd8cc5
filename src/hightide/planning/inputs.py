"""What the record adds to a configuration: its pools' names, its windows' maintenance exclusions and its quota."""

from datetime import timedelta

from hightide.resources.graph import GraphInputs
from hightide.session import Session
from hightide.spec.cluster import MaintenanceExclusion
from hightide.spec.config import Config
from hightide.spec.maintenance import LONGEST_NO_UPGRADES, WINDOW_EXCLUSION
from hightide.spec.slices import Naming, Slice, SubBlocks, slices
from hightide.state.record import USER, Record
from hightide.state.stored import now
from hightide.state.windows import WindowRecord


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
    sources = {name: choice.source for name, choice in record.choices.items()}
    naming = Naming(suffix, _choices(record, config, suffix), sources)
    protected = {one.id: one for one in [*live, *([window] if window else [])]}.values()
    exclusions = [_exclusion(one) for one in sorted(protected, key=lambda one: one.start)]
    return GraphInputs(naming, exclusions, record.released, hold)


def _exclusion(window: WindowRecord) -> MaintenanceExclusion:
    """Return what the window asks for. The cluster fits it to GKE's limits, so no rule applies here."""
    staging = window.start - min(window.terms.stage_before, timedelta(days=1))
    start = min(max(staging, window.end - LONGEST_NO_UPGRADES), window.start)
    name = WINDOW_EXCLUSION + window.id
    return MaintenanceExclusion.model_construct(name=name, start=start, end=window.end, scope="no-upgrades")


def _choices(record: Record, config: Config, suffix: str) -> dict[str, SubBlocks]:
    """Return the recorded sub-blocks, less those of pools that have left the configuration, which are free again."""
    suffixes = {"", suffix, *(window.suffix for window in record.windows.values())}
    in_use = {Naming(suffix).choice_key(pool) for pool in config.pools if pool.sub_blocks == "auto"}
    return {
        key: chosen
        for key, chosen in record.sub_blocks.items()
        if key in in_use or max(filter(key.endswith, suffixes), key=len) != suffix
    }
