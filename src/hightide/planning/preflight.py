"""Preflight for a session's cluster."""

from contextlib import suppress
from dataclasses import replace

from hightide.checks.preflight.run import preflight
from hightide.cloud.errors import CloudError
from hightide.planning.inputs import graph_inputs
from hightide.resources.graph import build_graph
from hightide.session import Session
from hightide.spec.slices import slices
from hightide.state.checks import Check
from hightide.state.record import Record
from hightide.state.windows import WindowRecord


async def preflight_findings(
    session: Session, window: WindowRecord | None = None, cloud_only: bool = False
) -> list[Check]:
    """Find what would fail: at the window's times if one is given, or else now."""
    config, record = session.config, Record()
    with suppress(CloudError):
        record = await session.read()
    inputs = graph_inputs(record, config, window or session.window)
    times = (window.start, window.end) if window else None
    written = slices(config, replace(inputs.naming, sources={}))
    return await preflight(session.cloud, config, build_graph(config, inputs), written, times, cloud_only)
