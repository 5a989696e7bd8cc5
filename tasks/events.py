"""Prefect events on slices, jobs and windows, for users' own automations."""

from prefect.context import FlowRunContext
from prefect.events import emit_event

from hightide.reporting.events import happenings
from hightide.session import Session
from hightide.state.record import Record


def emit_events(session: Session) -> None:
    """Have each change that the session makes to the record within a flow run sent as `hightide.SUBJECT.STATE`."""
    cluster = f"{session.config.project}/{session.config.name}"
    labels = {"hightide.cluster": cluster, "hightide.sandbox": str(session.cloud.connection.simulated).lower()}

    def emit(before: Record, after: Record) -> None:
        for subject, name, state, details in happenings(before, after) if FlowRunContext.get() else ():
            resource = {"prefect.resource.id": f"hightide.{subject}.{cluster}/{name}", "prefect.resource.name": name}
            emit_event(f"hightide.{subject}.{state}", resource | labels, payload=details)

    session.state.on_write = emit
