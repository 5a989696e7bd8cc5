"""One writer: racing runs, a frozen holder and a skewed clock."""

import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hightide.cloud.errors import Locked, LockLost
from hightide.state import store
from hightide.state.lock import Lock
from tests import rig
from tests.sandbox.reliability.harness import COMMANDS, Wire, contents, damage, empty, finish

CONFIG = rig.config_of()
NEVER = 10**9


class Gated(Wire):
    """Calls `gate` before each call, with the name of the write or None."""

    def __init__(self, gate):
        super().__init__(rig.session_of(CONFIG))
        self.gate = gate

    def carry(self, write, send, has_landed):
        self.gate(write)
        return super().carry(write, send, has_landed)


def is_to_a_resource(write):
    return bool(write) and "storage/v1/b" not in write


def is_locked():
    return rig.session_of(CONFIG).state.lock("test").is_held()


async def hold_the_lock(once_held, wait=0):
    async with rig.session_of(CONFIG).locked("up", wait):
        once_held()
        await asyncio.sleep(NEVER)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(store, "SHORTEST_LEASE_SECONDS", 1)


def assert_one_of_many_writes(runs=4):
    """Whoever comes to write waits until every other run has also come to write, or has been turned away."""
    writers, refused = set(), set()

    def race(number):
        def gate(write):
            if is_to_a_resource(write):
                writers.add(number)
                rig.eventually(lambda: len(writers | refused) == runs)

        try:
            return Gated(gate).play(COMMANDS["up"]).status
        except Locked:
            refused.add(number)
            return "locked"

    with ThreadPoolExecutor(runs) as threads:
        outcomes = sorted(threads.map(race, range(runs)))
    assert len(writers) == 1, f"{len(writers)} runs wrote at once"
    assert outcomes == ["locked"] * (runs - 1) + ["ready"]


def test_of_racing_runs_one_writes(google):
    empty(google)
    assert_one_of_many_writes()
    assert not is_locked()


def test_a_long_wait_for_the_lock_is_logged_once(google, caplog):
    caplog.set_level("INFO", "hightide")
    session = rig.session_of(CONFIG)
    rig.create_state_bucket(session)
    (lock := session.state.lock("up")).acquire()
    with pytest.raises(Locked):
        asyncio.run(hold_the_lock(lambda: None, wait=1))
    lock.release()
    assert caplog.text.count("lock/cluster: waiting") == 1


def test_without_the_lock_that_test_fails(google, monkeypatch):
    empty(google)
    monkeypatch.setattr(Lock, "acquire", lambda _: None)
    monkeypatch.setattr(Lock, "check", lambda _: None)
    monkeypatch.setattr(Lock, "is_taken_over", lambda _: False)
    with pytest.raises(AssertionError, match="2 runs wrote at once"):
        assert_one_of_many_writes(2)


def test_a_holder_that_thaws_after_a_takeover_writes_nothing_more(google, short_lease):
    empty(google)
    finish(CONFIG, "up")
    finish(CONFIG, "down")
    clean, frozen, thawed, late = contents(google), threading.Event(), threading.Event(), []

    def gate(write):
        if is_to_a_resource(write):
            late.extend([write] * thawed.is_set())
            if write.endswith("/clusters test"):
                frozen.set()
        elif frozen.is_set():
            thawed.wait()

    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(Gated(gate).play, COMMANDS["up"])
        try:
            assert frozen.wait(90)
            rig.eventually(lambda: rig.names(google, "cluster"))
            rig.eventually(lambda: succeeds(lambda: finish(CONFIG, "down")))
            record = rig.record_of(CONFIG)
        finally:
            thawed.set()
        with pytest.raises(LockLost):
            first.result()
    assert late == []
    assert rig.record_of(CONFIG) == record
    assert not damage(contents(google), clean)


def succeeds(attempt):
    try:
        attempt()
    except Locked:
        return False
    return True


def test_a_teardown_stops_a_live_run_and_takes_over(google):
    empty(google)
    holding = threading.Event()

    finish(CONFIG, "up")
    with ThreadPoolExecutor(1) as threads:
        holder = threads.submit(asyncio.run, hold_the_lock(holding.set))
        assert holding.wait(90)
        finish(CONFIG, "down")
        with pytest.raises(LockLost, match="asked this run to stop"):
            holder.result()


@pytest.mark.parametrize("skew", [-86400, 86400])
def test_a_skewed_clock_neither_steals_a_lock_nor_waits_for_a_dead_one(google, monkeypatch, skew):
    session, real_time = rig.session_of(CONFIG), time.time
    rig.create_state_bucket(session)
    holder, other = session.state.lock("up"), rig.session_of(CONFIG).state.lock("up")
    holder.acquire()
    monkeypatch.setattr(time, "time", lambda: real_time() + skew)
    with pytest.raises(Locked, match=f"process {os.getpid()}"):
        other.acquire()
    holder.check()
    holder.release()
    session.cloud.storage.write(
        session.state.bucket, f"{session.state.folder}/lock.json", '{"token": "dead", "lease": 0.5}'
    )
    rig.eventually(lambda: succeeds(other.acquire))
    other.release()


@pytest.mark.parametrize("moment", ["taking the lock", "working"])
def test_cancellation_frees_the_lock(google, moment):
    reached, cancelled = threading.Event(), threading.Event()

    def gate(write):
        if write and write.endswith("lock.json" if moment == "taking the lock" else "/clusters test"):
            reached.set()
            cancelled.wait()

    async def cancel_it():
        task = asyncio.ensure_future(COMMANDS["up"](Gated(gate).session))
        await asyncio.to_thread(reached.wait, 90)
        task.cancel()
        cancelled.set()
        await asyncio.wait([task])
        assert task.cancelled()

    google.play({"durations": {"cluster": NEVER}})
    asyncio.run(cancel_it())
    assert not is_locked()


def test_a_teardown_with_no_state_bucket_yields_to_an_up_that_begins(google):
    empty(google)
    finish(CONFIG, "up")
    session, making = rig.session_of(CONFIG), threading.Lock()
    while session.cloud.storage.empty_bucket_partly(session.state.bucket):
        pass
    session.cloud.storage.delete_bucket(session.state.bucket)
    earlier = len(rig.writes(google.requests()))

    def listener(*_):
        with making, ThreadPoolExecutor(1) as thread:
            thread.submit(rig.create_state_bucket, rig.session_of(CONFIG)).result()

    with pytest.raises(LockLost, match="Another run has begun"):
        asyncio.run(COMMANDS["down"](rig.session_of(CONFIG, listener=listener)))
    assert [one["path"] for one in rig.writes(google.requests())[earlier:]] == ["/storage/v1/b"]
