"""Crashes a run at a chosen write, and compares what the cloud holds afterwards with a clean run."""

import asyncio
import json
import re
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from hightide.cloud.errors import LockLost
from hightide.flows.down import take_down
from hightide.flows.up import bring_up
from hightide.resources.fields import differences
from hightide.sandbox.scenario import DURATIONS
from tests import rig

CONFIGURATIONS = ["tpu7x-advanced", "a3-ultra"]
DATA = ("bucket", "disk", "filestore", "lustre")
# Short, yet long enough for the next run to meet the crashed one's operations under way.
BRISK = dict.fromkeys(DURATIONS, 12)

COMMANDS = {
    "up": lambda session: bring_up(session, cloud_only=True, skip_preflight=True),
    "down": lambda session: take_down(session, evict=True),
    "delete": lambda session: take_down(session, delete_data=True, evict=True),
}


class Crashed(LockLost):
    pass


@dataclass(frozen=True, order=True)
class Point:
    write: str
    nth: int
    when: str

    def __str__(self):
        return f"{self.when} {self.write} #{self.nth}"


def write_of(request):
    """A name for a Google write that is the same in every run, or None for a read."""
    path, body = urlsplit(request.url).path, request.body or b""
    if request.method == "GET" or path.endswith(("/token", "IamPermissions", ":getIamPolicy", "OrgPolicy")):
        return None
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    name = re.search(r'"(?:name|accountId)": "([^"]+)"', text)
    return f"{request.method} {path} {name[1] if name else ''}".strip()


class Wire:
    """Sits under a run's Google calls. From its crash on, nothing of that run reaches the cloud."""

    def __init__(self, session, point=None):
        self.session, self.point = session, point
        self.landed = Counter()
        self.dead = False
        self._in_flight = 0
        self._change = threading.Condition()
        send = session.cloud.google.adapter.send

        def tapped(request, **options):
            return self.carry(write_of(request), lambda: send(request, **options), lambda response: response.ok)

        session.cloud.google.adapter.send = tapped

    def carry(self, write, send, has_landed):
        with self._change:
            self._reach(write, self.landed[write] + 1, "before")
            self._in_flight += 1
        try:
            response = send()
        finally:
            with self._change:
                self._in_flight -= 1
                self._change.notify_all()
        with self._change:
            if write and has_landed(response):
                self.landed[write] += 1
                self._reach(write, self.landed[write], "after")
        return response

    def is_due(self, point):
        return point == self.point

    def _reach(self, write, nth, when):
        self.dead = self.dead or bool(write and self.is_due(Point(write, nth, when)))
        if self.dead:
            self.session.cloud.google.before_write = self._refuse
            self._refuse()

    def _refuse(self):
        raise Crashed("this process is dead")

    def points(self):
        """How often the lock and the record are written varies with time, so only the first of each counts."""
        counts = {write: 1 if "/hightide" in write or " hightide/" in write else n for write, n in self.landed.items()}
        return sorted(
            Point(write, nth + 1, when)
            for write, count in counts.items()
            for nth in range(count)
            for when in ("before", "after")
        )

    def play(self, command):
        """Returns the summary, or None after a crash. A dead run's lock then expires at once."""
        with suppress(Crashed):
            summary = asyncio.run(command(self.session))
            if not self.dead:
                return summary
        with self._change:
            self._change.wait_for(lambda: not self._in_flight)
        expire_lock(self.session.config)
        return None


def expire_lock(config):
    session = rig.session_of(config)
    storage, place = session.cloud.storage, (session.state.bucket, f"{session.state.folder}/lock.json")
    if stored := storage.read(*place):
        storage.write(*place, json.dumps(json.loads(stored.content) | {"lease": -5}))


def finish(config, command):
    """Runs a command to its end, and returns the wire that it ran on."""
    wire = Wire(rig.session_of(config))
    summary = wire.play(COMMANDS[command])
    assert summary.status == ("ready" if command == "up" else "down"), summary.problems
    return wire


def crash(config, command, point):
    assert Wire(rig.session_of(config), point).play(COMMANDS[command]) is None, f"{command} never came to {point}"


def empty(sandbox, **scenario):
    sandbox.reset()
    sandbox.play({"kubernetes": False, "durations": BRISK} | scenario)


def contents(sandbox):
    """Every resource and policy, without ids, times and the names of objects."""
    return {
        path: {key: value for key, value in entry.items() if key != "objects"}
        for path, entry in sandbox.snapshot(stable=True).items()
    }


def damage(found, clean):
    """Empty if the cloud holds just what a clean run leaves."""
    paths = {
        "leaks": found.keys() - clean.keys(),
        "missing": clean.keys() - found.keys(),
        "differences": {
            f"{path}: {one}"
            for path in found.keys() & clean.keys()
            if found[path] != clean[path]
            for one in [*differences(clean[path], found[path]), *differences(found[path], clean[path])] or ["order"]
        },
    }
    return {kind: sorted(some) for kind, some in paths.items() if some}


def save_checkpoints(config):
    storage = rig.session_of(config).cloud.storage
    for volume in (volume for volume in config.storage if volume.kind == "bucket"):
        storage.write(config.storage_name(volume), "step-1000/weights", "precious")


def stored_data(sandbox):
    """Each store's time of birth and objects, so that one deleted and made again shows as lost."""
    return {
        path: (
            next(
                entry["body"][key] for key in ("timeCreated", "createTime", "creationTimestamp") if key in entry["body"]
            ),
            tuple(entry.get("objects", ())),
        )
        for path, entry in sandbox.snapshot().items()
        if entry["kind"] in DATA and "hightide-state" not in entry["body"].get("labels", {})
    }


def losses(sandbox, before):
    after = stored_data(sandbox)
    return sorted(path for path in before if after.get(path) != before[path])
