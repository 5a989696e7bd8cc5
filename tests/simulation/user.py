"""The commands, as they drive the production functions, and what the user takes each to mean."""

from contextlib import suppress

from hightide.cloud.errors import Refused
from hightide.spec.problems import InputError
from hightide.state.record import CLUSTER
from hightide.state.record import USER as RECORDED_USER
from hightide.windows import commands, scheduling
from hightide.windows.health import judge
from hightide.workloads import supervision
from tests.simulation.clock import NEVER, SECOND, Failed
from tests.simulation.effects import Tasks
from tests.simulation.oracle import EITHER, USER, WINDOWS, Booking, require
from tests.simulation.phases import Phase, close_overdue
from tests.simulation.supervisor import PATIENCE, Supervisor


def command(world, process, steps, *arguments):
    """Run a command. One that is refused must have changed nothing."""
    try:
        yield from steps(world, process, *arguments)
    except (Refused, InputError) as error:
        world.clock.say("refused:", error)
        world.counts["commands refused"] += 1
    except Failed as error:
        world.clock.say(process.name, "failed:", error)
    world.unlock(process)
    world.revive_soon()


def _ask(world, function, *arguments, refuse=None):
    world.upset()
    before = world.read().model_dump_json()
    try:
        change = function(world.record, *arguments)
        if refuse and refuse(change):
            raise Refused("that would stop pods")
    except (Refused, InputError):
        require(world.record.model_dump_json() == before, 6, "a refused", function.__name__, "changed the record")
        raise
    return change


def _commit(world, change):
    world.clock.say("accepted:", [window.id for window in change.windows], *change.notes)
    world.record, world.oracle.guarded = change.record, NEVER


def _match_runs(world):
    world.notice_windows()
    yield SECOND
    world.match_runs()


def _share_cluster(world):
    """The cluster may outlive the windows once the user has had a pool in it."""
    for pool in world.oracle.pools_of(WINDOWS):
        pool.owner = EITHER


def schedule(world, _, asked, series, replace):
    """`asked` is a list of plans with their occasions."""
    oracle, now = world.oracle, world.clock.now
    request = scheduling.Request([occasion for _, occasion in asked], str(world.random.random()), replace)
    change = _ask(world, scheduling.schedule, request, world.cloud.labels(), now)
    _commit(world, change)
    replaced = _replaced(oracle, replace, series, [occasion.reservation for _, occasion in asked])
    if series:
        series = _enter_series(oracle, series, replaced)
    booked = []
    for index, window in enumerate(change.windows):
        plan, occasion = asked[0 if series else index]
        start, end = (window.start, window.start + series.duration) if series else (occasion.start, occasion.end)
        if occasion.config.window.starts_now and replaced and replaced[0].is_from_now:
            start, end = replaced[0].start, replaced[0].start + (end - start)
        require(not series or not (start - series.first) % series.period, 7, window.id, "is no occurrence")
        known = oracle.bookings.get(window.id)
        if known is None or known in replaced:
            known = Booking(window.id, start, end, now, plan, series, occasion.reservation, occasion.config)
            world.plans[window.config] = plan
        booked.append(known)
    if series:
        world.plans[change.record.recurrences[f"{series.cron} UTC"].template.config] = series.plan
        series.skipped |= world.costs.early_starts(series.cron)
        series.skipped -= {booking.start for booking in booked}
    new = [booking for booking in booked if oracle.bookings.get(booking.id) is not booking]
    _succeed(world, replaced, new)
    for booking in new:
        world.costs.check_booked(booking, replace)
        world.counts["windows that start now"] += booking.is_from_now
    if any("takes over" in note for note in change.notes):
        _take_over(world, booked[0], change.windows[0].wanted)
    yield from _match_runs(world)


def _replaced(oracle, replace, series, reservations):
    if not (named := oracle.bookings.get(replace)):
        return []
    later = [
        booking
        for booking in sorted(oracle.bookings.values(), key=lambda booking: booking.start)
        if booking is not named and booking.stopped == NEVER
        if (booking.reservation and booking.reservation in reservations)
        or (series and named.series and booking.series is named.series and booking.start > named.start)
    ]
    return [named, *later]


def _enter_series(oracle, series, replaced):
    if replaced and (old := replaced[0].series) in oracle.series:
        oracle.series.remove(old)
        series.skipped |= old.skipped
        kept = [one for one in oracle.bookings.values() if one.series is old and one not in replaced]
        for booking in kept:
            booking.series = series
            while series.first <= booking.start:
                series.first += series.period
    if same := next((one for one in oracle.series if one.cron == series.cron), None):
        return same
    oracle.series.append(series)
    return series


def _succeed(world, replaced, new):
    """Each replaced window hands its pools to the new one with its reservation or start, or else to the next."""
    oracle, free = world.oracle, list(new)
    pairs = {}
    for old in replaced:
        same = (one for one in free if (one.reservation == old.reservation != "") or one.start == old.start)
        if twin := next(same, None):
            pairs[old] = twin
            free.remove(twin)
    for old in replaced:
        del oracle.bookings[old.id]
        successor = pairs.get(old) or (free.pop(0) if free else None)
        if old.series and not (successor and successor.series):
            old.series.skipped.add(old.start)
        oracle.hand_over(old, successor or USER)
        if successor:
            world.counts["windows replaced"] += 1
            world.costs.inherit(old, successor)
            for name in ("has_begun", "has_opened", "paused", "repairs", "told"):
                setattr(successor, name, getattr(old, name))
            successor.seen_well = dict.fromkeys(old.told, old.start) | old.seen_well
        else:
            _share_cluster(world)
    oracle.bookings.update({booking.id: booking for booking in new})


def _take_over(world, booking, named):
    world.counts["takeovers"] += 1
    booking.was_due = True
    world.costs.edited(booking)
    # Pools may still be on their way, from an `up` or from a window that was cancelled with its pools kept.
    kept = world.windows_work if world.windows_work and world.windows_work.owner.successor is USER else None
    for tasks in filter(None, (world.users_up, kept)):
        tasks.taken_over = dict.fromkeys([*named, *booking.plan.shared], booking) | tasks.taken_over
    for pool in world.oracle.pools_of(USER):
        if pool.slice and pool.slice.stem in booking.plan.stems and pool.name in named:
            pool.owner = booking
        elif pool.name in booking.plan.shared:
            pool.owner = EITHER
    if [pool.name for pool in world.oracle.pools_of(USER)] == [CLUSTER]:
        world.cloud.pools[CLUSTER].owner = EITHER


def _has_pods(world, names):
    in_use = world.cloud.in_use()
    return bool(names) if in_use is None else any(name in in_use for name in names)


def up(world, process, plan, config, no_window, evict):
    yield from world.lock(process, urgent=False)
    cloud, oracle, now = world.cloud, world.oracle, world.clock.now
    cloud.require("gke")

    def removals(change):
        window = change.windows[0] if change.windows else None
        wanted = [CLUSTER, *plan.shared, *(slice_.name for slice_ in plan.paid(window.suffix if window else ""))]
        others_live = any(one is not window and one.is_live(now) for one in change.record.unfinished)
        return [
            name
            for name, pool in cloud.pools.items()
            if name not in wanted and (pool.slice or not others_live)
            if change.record.owner_of(name) == (window.id if window else RECORDED_USER)
        ]

    def refuse(change):
        return not evict and _has_pods(world, removals(change))

    change = _ask(world, commands.up, config, no_window, cloud.labels(), now, refuse=refuse)
    _commit(world, change)
    window = change.windows[0] if change.windows else None
    owner = oracle.bookings[window.id] if window else USER
    tasks = Tasks(world, plan, window, owner)
    if window:
        require(owner.is_open(now), 1, "`up` edits", owner, "which is not open")
        world.plans[window.config] = owner.plan = plan.ending(owner.plan.ends)
        owner.has_begun = owner.has_opened = True
        world.counts["edits in mid-window"] += 1
        world.costs.edited(owner)
    else:
        world.users_up = tasks
        _share_cluster(world)
        for pool in tasks.existing([CLUSTER, *plan.shared, *tasks.slices]):
            pool.owner = USER
    removed = removals(change)
    for pool in tasks.existing(removed):
        require(not pool.slice or pool.owner is owner, 2, "`up` for", owner, "deletes", pool.name, "of", pool.owner)
    world.notice_windows()
    yield SECOND
    yield from tasks.delete(removed)
    for name in removed:
        world.read().forget_slice(name)
        world.record.owners.pop(name, None)
        tasks.mark(name, "gone")
    yield from tasks.bring_up(attended=True)


def _stop(world, booking, evict):
    booking.stopped, booking.may_evict = min(booking.stopped, world.clock.now), booking.may_evict or evict
    if booking.series:
        booking.series.skipped.add(booking.start)
    # Another recurrence goes on, whatever happens to an occurrence that shares a start with one of its own.
    for series in () if booking.series else world.oracle.series:
        if series.has(booking.start) and not any(
            one.series is series and one.start == booking.start for one in world.oracle.bookings.values()
        ):
            series.skipped.add(booking.start)


def down(world, process, plan, evict):
    yield from world.lock(process, urgent=True)
    if evict or not _has_pods(world, world.cloud.pools):
        yield from _as_recorded(world, plan).last_look([CLUSTER])
    cloud, now = world.cloud, world.clock.now
    change = _ask(
        world, commands.down, evict, cloud.labels(), now, refuse=lambda _: not evict and _has_pods(world, cloud.pools)
    )
    _commit(world, change)
    _share_cluster(world)
    for booking in world.oracle.bookings.values():
        if booking.start <= now or booking.stopped < NEVER:
            _stop(world, booking, evict)
        else:
            booking.has_begun = booking.has_opened = False
    yield from _match_runs(world)
    yield from Tasks(world).tear_down()
    yield SECOND
    _commit(world, _ask(world, commands.after_down, [window.id for window in change.windows], world.clock.now))
    world.counts["downs"] += 1
    yield from _match_runs(world)


def down_overdue(world, process):
    world.counts["overdue windows closed by the backstop"] += any(
        booking.end <= world.clock.now and world.oracle.pools_of(booking) for booking in world.oracle.bookings.values()
    )
    yield from close_overdue(world, process)


def unschedule(world, process, window_id, choice, evict):
    oracle = world.oracle

    def refuse(change):
        going = [name for window in change.windows for name in change.record.pools_of(window.id)]
        return choice == "delete" and not evict and _has_pods(world, going)

    labels = world.cloud.labels()
    change = _ask(world, commands.unschedule, window_id, choice, evict, labels, world.clock.now, refuse=refuse)
    _commit(world, change)
    chosen = [booking for booking in oracle.bookings.values() if window_id in (None, booking.id)]
    oracle.series = oracle.series if window_id else []
    for booking in chosen:
        _stop(world, booking, evict)
        booking.is_unscheduled = True
        if choice != "delete":
            world.counts["pools kept by the user"] += len(oracle.pools_of(booking))
            require(choice or not oracle.pools_of(booking) or change.notes, 1, "nothing says that its pools stay")
            oracle.hand_over(booking, USER)
            _share_cluster(world)
    yield from _match_runs(world)
    for window in change.windows if choice == "delete" else ():
        with suppress(Failed):
            yield from Phase(world, process, "close", window.id).run()
    world.match_runs()


def repairs(world, _, pause):
    _commit(world, _ask(world, commands.pause_repairs, None, pause))
    for booking in world.oracle.bookings.values():
        booking.paused = pause
        booking.repairs = booking.repairs if pause else {}
    yield from _match_runs(world)


def _as_recorded(world, plan):
    """Return a supervisor for the staged or open window, or else for the user's pools."""
    record = world.read()
    with_pools = (one for one in record.unfinished if record.pools_of(one.id) and one.state != "scheduled")
    window = record.current_window(plan.config, world.clock.now) or next(with_pools, None)
    return Supervisor(world, world.plans[window.config] if window else plan, window)


def submit_job(world, _, plan, restart):
    supervisor = _as_recorded(world, plan)
    window = supervisor.window
    if window and (window.state in ("draining", "closing") or world.clock.now >= window.drain_time):
        raise Refused("the window starts no more jobs")
    yield from supervisor.supervise(may_start=False)
    world.clock.rouse()
    for unit in supervisor.units:
        job = world.read().jobs.get(unit.name)
        world.jobs.submitted(unit.name, is_fresh=restart or bool(job and job.is_over))
        supervision.submit(world.record, unit, world.clock.now, restart)
    world.counts["jobs submitted or restarted"] += 1
    yield SECOND
    yield from supervisor.supervise(PATIENCE, may_start=not window or supervision.may_start_jobs(window))


def cancel_job(world, _, plan):
    supervisor, is_up = _as_recorded(world, plan), CLUSTER in world.cloud.pools
    if is_up:
        yield from supervisor.supervise(may_start=False)
    world.clock.rouse()
    window_id = supervisor.window.id if supervisor.window else ""
    for unit in supervisor.units:
        supervision.cancel(world.read(), unit.name, unit.job.name, window_id, world.clock.now)
        world.jobs.cancelled(unit.name, window_id, has_finished=world.record.jobs[unit.name].state == "succeeded")
    world.counts["jobs cancelled"] += 1
    yield SECOND
    if is_up:
        yield from supervisor.supervise(may_start=False)


def status(world):
    """Judge every paid pool, as `status` and `validate` do."""
    for name, pool in world.cloud.pools.items():
        verdict = world.record.verdicts.get(f"slice/{name}")
        if pool.slice and judge(world.cloud.facts(pool.slice), verdict, None, world.clock.now).is_ready:
            world.oracle.check_ready(name)
