"""A virtual clock that jumps from event to event, and the processes that run on it."""

import heapq
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

SECOND, MINUTE, HOUR, DAY = (timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days"))
EPOCH = datetime(2027, 3, 1, 12, tzinfo=UTC)
NEVER = EPOCH + 9999 * DAY
LOOK_EVERY = 20 * SECOND


class Failed(Exception):
    """A call to Google, Kubernetes or the state bucket did not work, or the lock was taken away."""


@dataclass
class Doze:
    """Stands for polling that would find nothing new: sleep until then, or until something changes."""

    until: datetime = NEVER
    on_waking: object = None


class Process:
    """A generator that yields how long each of its steps takes. It can be killed between any two."""

    def __init__(self, name, parent=None):
        self.name, self.parent = name, parent
        self.steps = self.doze = self.died = self.error = self.fuse = self.on_end = None
        self.is_alive, self.turn = True, 0


class Clock:
    def __init__(self, before_step, after_step):
        self.now, self.processes, self.log = EPOCH, [], []
        self._events, self._order, self.changes = [], count(), 0
        self._before_step, self._after_step = before_step, after_step

    def say(self, *words):
        self.log.append((self.now, words))

    def at(self, time, function, *arguments):
        heapq.heappush(self._events, (max(time, self.now), next(self._order), function, arguments))

    def run_until(self, end):
        """Take every step up to then. A function that returns False had nothing left to do."""
        while self._events and self._events[0][0] <= end:
            time, _, function, arguments = heapq.heappop(self._events)
            if time > self.now:
                self.now = time
                self._before_step()
            if function(*arguments) is not False:
                self._after_step()
        self.now = max(self.now, end)
        self._before_step()

    def start(self, process, steps):
        process.steps = steps
        self.processes.append(process)
        self.wake(process, self.now)
        return process

    def wake(self, process, time):
        process.turn += 1
        if time < NEVER:
            self.at(time, self._step, process, process.turn)

    def interrupt(self, process, error):
        process.error = error
        self.wake(process, self.now)

    def rouse(self):
        """Something is about to change, so those who doze look again as soon as their polling would have."""
        self.changes += 1
        for process in self.processes:
            if doze := self._end_doze(process):
                self.wake(process, min(self.now + LOOK_EVERY, doze.until))

    def kill(self, process):
        self.rouse()
        self.say("killed:", process.name)
        for one in [one for one in self.processes if process in (one, one.parent)]:
            one.died = self.now
            self._end(one)
        # Its lease runs out.
        self.at(self.now + MINUTE, self.rouse)

    def _end_doze(self, process):
        doze, process.doze = process.doze, None
        if doze and doze.on_waking:
            doze.on_waking()
        return doze

    def _end(self, process):
        process.is_alive = False
        self.processes.remove(process)
        if process.on_end:
            process.on_end(process)

    def _step(self, process, turn):
        if turn != process.turn or not process.is_alive:
            return False
        self._end_doze(process)
        whole = process.parent or process
        if whole.fuse is not None and whole.is_alive:
            whole.fuse -= 1
            if whole.fuse < 0:
                return self.kill(whole)
        error, process.error = process.error, None
        try:
            pause = process.steps.throw(error) if error else next(process.steps)
        except StopIteration:
            return self._end(process)
        if isinstance(pause, Doze):
            process.doze = pause
            return self.wake(process, pause.until)
        return self.wake(process, self.now + pause)
