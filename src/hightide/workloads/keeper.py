"""Looking after a window's jobs. It goes on beside the repairs, which hold the lock for minutes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

from hightide.cloud.cloud import in_thread
from hightide.cloud.errors import CloudError, HightideError, Transient
from hightide.session import Session
from hightide.state.jobs import JobAlert
from hightide.state.record import CLUSTER, Record
from hightide.state.stored import now
from hightide.windows import facts, observe
from hightide.windows.idle import note_idle
from hightide.windows.phase import LOOK_SECONDS, NothingToDo, WindowRun
from hightide.workloads.notices import is_any_due, update_notices
from hightide.workloads.observe import all_units, busy_slices
from hightide.workloads.supervision import may_start_jobs
from hightide.workloads.supervisor import supervise, turn

log = logging.getLogger("hightide")

NODE_POLL_SECONDS = 2
IDLE_LOOK = timedelta(minutes=1)
REFUSED_FOR = timedelta(minutes=1)
LAST_LOOK_SECONDS = 8
_JOBS_IN_AN_ALERT = 5


class Keeper:
    def __init__(self, phase: WindowRun) -> None:
        self._phase = WindowRun(phase.session.without_lock(), phase.window)
        self._idle_looked = now() - IDLE_LOOK
        self._refused_since: datetime | None = None
        self._free: set[str] = set()
        self._nodes: dict[str, str] | None = None
        # An earlier run may have given some.
        self._has_notices = bool(phase.window.maintenance)

    async def look(self) -> bool:
        """Look once, act and alert. Return whether more will be due in a moment."""
        phase = await self._phase.refresh()
        session, due = phase.session, set[str]()
        if CLUSTER not in session.state.record.owners or phase.window.state not in ("open", "draining"):
            return False
        await self._tell_pods_of_maintenance()
        may_start, jobs = may_start_jobs(phase.window), session.state.record.jobs.values()
        if (units := all_units(session)) and (may_start or any(job.is_on or job.has_open_attempt for job in jobs)):
            try:
                due, self._refused_since = await turn(session, units, may_start=may_start), None
            except HightideError as error:
                await self._tell_of(error)
        await self._send_alerts()
        await self._note_idle()
        return bool(due)

    async def _tell_pods_of_maintenance(self) -> None:
        session, window = self._phase.session, self._phase.window
        if window.maintenance and (self._has_notices or is_any_due(session, window, all_units(session))):
            try:
                self._has_notices = await update_notices(session, window, all_units(session))
            except HightideError as error:
                log.warning("Pods could not be told of host maintenance this time: %s", error)

    async def _tell_of(self, error: HightideError) -> None:
        """Alert if orders keep being refused. The watch alerts if the cluster cannot be read at all."""
        phase = self._phase
        log.warning("The jobs could not be looked after this time: %s", error)
        # The cluster may have been re-created, with another endpoint.
        phase.session.cloud.forget_cluster()
        if phase.window.opened and not isinstance(error, Transient):
            self._refused_since = self._refused_since or now()
            if now() - self._refused_since >= REFUSED_FOR / phase.session.cloud.connection.speed:
                text = f"A job cannot be started, suspended or resumed: {error}"
                await phase.alert("jobs", "needs attention", text, type(error).__name__)

    async def run(self) -> None:
        """Look until cancelled: at once when a node changes, and otherwise every 20 s."""
        while True:
            is_urgent = False
            try:
                is_urgent = await self.look()
            except NothingToDo:
                return
            except Exception as error:
                is_a_bug = not isinstance(error, HightideError)
                log.warning("The jobs could not be looked after this time: %s", error, exc_info=is_a_bug)
            scaled = self._phase.session.cloud.connection.scaled
            with suppress(TimeoutError):
                async with asyncio.timeout(scaled(1, 0.2) if is_urgent else scaled(LOOK_SECONDS, 1)):
                    await self._a_node_changes()

    async def _a_node_changes(self) -> None:
        session = self._phase.session
        while True:
            await asyncio.sleep(NODE_POLL_SECONDS)
            with suppress(HightideError):
                if any(job.is_on and job.slices for job in session.state.record.jobs.values()):
                    before, self._nodes = self._nodes, await in_thread(session.cloud.kubernetes.node_states)
                    if self._nodes != before:
                        return

    async def _send_alerts(self) -> None:
        session, by_kind = self._phase.session, defaultdict[str, dict[str, JobAlert]](dict)
        for unit in all_units(session):
            job = session.state.record.jobs.get(unit.name)
            if job and job.alert and job.alert.due <= now():
                by_kind[job.alert.kind][unit.name] = job.alert
        for kind, alerts in by_kind.items():
            if await self._phase.tell(kind, _text_of(alerts)):
                await session.update(partial(_clear, sent=alerts))

    async def _note_idle(self) -> None:
        """Listing every pod is dear, so it is done once a minute, and when other slices are without a running job."""
        session, window, moment = self._phase.session, self._phase.window, now()
        jobs = session.state.record.jobs.values()
        training = {name for job in jobs if job.state == "running" or job.has_open_attempt for name in job.slices}
        free = {
            slice_.name
            for slice_ in self._phase.slices
            if slice_.pool.resource and (event := window.latest(slice_.name)) and event.state == "usable"
        } - training
        if free == self._free and moment - self._idle_looked < IDLE_LOOK / session.cloud.connection.speed:
            return
        self._idle_looked, self._free = moment, free
        if free:
            nodes = await observe.in_time(facts.read_nodes(session))
            free = {name for name in free - await busy_slices(session, nodes) if nodes[name]}
        session.edit_window(
            window, lambda stored: note_idle(stored, {one: one in free for one in stored.slices}, moment)
        )
        await session.save()


def _text_of(alerts: dict[str, JobAlert]) -> str:
    """The jobs of many slices often fail alike, so one log is enough."""
    lines = [f"{name}: {alert.text}" for name, alert in alerts.items()]
    more = [f"and {len(lines) - _JOBS_IN_AN_ALERT} more"] * (len(lines) > _JOBS_IN_AN_ALERT)
    tails = [f"\nThe end of the log of {name}:\n{alert.tail}" for name, alert in alerts.items() if alert.tail]
    return "\n".join([*lines[:_JOBS_IN_AN_ALERT], *more, *tails[:1]])


def _clear(record: Record, sent: dict[str, JobAlert]) -> None:
    for name, job in record.jobs.items():
        if job.alert and name in sent and job.alert.due == sent[name].due:
            job.alert = None


@asynccontextmanager
async def keeping_jobs(phase: WindowRun) -> AsyncIterator[None]:
    """Look after the window's jobs for as long as the block lasts."""
    keeping = asyncio.create_task(Keeper(phase).run())
    try:
        yield
    finally:
        keeping.cancel()
        await asyncio.wait([keeping], timeout=10)


async def last_look(session: Session, closing: Collection[str] = ()) -> None:
    """Record what has finished, and stop the jobs that are due or whose pools are `closing`, within a few seconds."""
    if not any(job.is_on or job.has_open_attempt for job in session.state.record.jobs.values()):
        return
    units = all_units(session)
    names = [one.name for one in units if CLUSTER in closing or any(on.name in closing for on in one.slices)]
    try:
        async with asyncio.timeout(LAST_LOOK_SECONDS):
            await supervise(session, units, may_start=False, closing=names)
    except (CloudError, TimeoutError) as error:
        log.warning("The jobs could not be looked at once more: %s", str(error) or "there was no answer in time")
