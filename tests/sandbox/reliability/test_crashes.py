"""Any interrupted run converges: after a crash at any write, `up` and `down` each end where a clean run does."""

import random
import signal
import subprocess
import sys
from dataclasses import astuple

import pytest

from hightide.cloud.errors import Locked
from hightide.cloud.kubernetes import Kubernetes
from hightide.flows.up import bring_up
from tests import rig
from tests.sandbox.reliability.harness import (
    BRISK,
    COMMANDS,
    CONFIGURATIONS,
    Wire,
    contents,
    crash,
    damage,
    empty,
    finish,
    losses,
    save_checkpoints,
    stored_data,
)

SHARDS = 3


class Sweep:
    """Holds what clean runs write and leave, and tries crash points against it."""

    def __init__(self, sandbox, name, count):
        self.sandbox, self.config, self.count = sandbox, rig.bundled(name), count
        self.points, self.clean = {}, {}
        empty(sandbox)
        for command in "up", "down", "delete":
            self.points[command] = finish(self.config, command).points()
            self.clean[command] = contents(sandbox)
            if command == "up":
                self.recorded = rig.record_of(self.config).created.keys()
        # `--delete-data` begins as a plain `down` does, so only its further writes are new.
        self.points["delete"] = [one for one in self.points["delete"] if one not in self.points["down"]]

    def try_point(self, command, point, crash=crash):
        data = self._prepare(command)
        for recovery in "up", "down" if command == "down" else "delete":
            if (command, recovery) == ("up", "delete"):
                self._prepare(command)
            crash(self.config, command, point)
            self._recover(recovery)
            found = damage(contents(self.sandbox), self.clean[recovery]) | {"losses": losses(self.sandbox, data)}
            if recovery == "up":
                found["forgotten"] = self.recorded ^ rig.record_of(self.config).created.keys()
            self.count("recoveries compared with a clean run", 1)
            for kind in "leaks", "losses":
                self.count(kind, len(found.get(kind, ())))
            assert not any(found.values()), f"{command} crashed {point}, then {recovery}: {found}"

    def _prepare(self, command):
        """Returns the data that must outlive the crash and the recovery."""
        empty(self.sandbox)
        if command != "up":
            finish(self.config, "up")
            save_checkpoints(self.config)
        return stored_data(self.sandbox) if command == "down" else {}

    def _recover(self, command):
        def has_run():
            try:
                return finish(self.config, command)
            except Locked:
                return None

        # A killed process keeps its lock until the lease ends.
        rig.eventually(has_run)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_seeded_share_of_crash_points(google, name):
    sweep, dice = Sweep(google, name, lambda *_: None), random.Random(name)
    for command, many in ("up", 2), ("down", 1), ("delete", 1):
        for point in dice.sample(sweep.points[command], many):
            sweep.try_point(command, point)


@pytest.mark.soak
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_every_google_write(google, record_property, name, command, shard):
    sweep = Sweep(google, name, record_property)
    for point in sweep.points[command][shard::SHARDS]:
        record_property(f"crash points: {name}, {command}", 1)
        sweep.try_point(command, point)


@pytest.mark.soak
@pytest.mark.parametrize("command", ["up", "down"])
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_real_sigkill(google, record_property, name, command):
    def kill(config, command, point):
        arguments = [sys.executable, "-m", "tests.sandbox.reliability.doomed", name, command, *map(str, astuple(point))]
        assert subprocess.run(arguments, cwd=rig.REPOSITORY).returncode == -signal.SIGKILL

    sweep = Sweep(google, name, record_property)
    for point in random.Random(f"{name} {command}").sample(sweep.points[command], 2):
        record_property("crash points: SIGKILL", 1)
        sweep.try_point(command, point, kill)


def test_up_does_not_trust_what_an_interrupted_down_is_still_deleting(google):
    config = rig.config_of()
    empty(google)
    finish(config, "up")
    clean = contents(google)
    point = next(one for one in finish(config, "down").points() if "firewalls" in one.write and one.when == "after")
    finish(config, "up")
    google.play({"durations": {"firewall_delete": 1800, "cluster": 1, "node_pool": 1}})
    crash(config, "down", point)
    summary = rig.must_be_up(config, cloud_only=True, skip_preflight=True)
    assert [line.state for line in summary.resources if line.kind == "firewall"] == ["created"]
    assert not damage(contents(google), clean)


def test_preflight_does_not_take_our_own_vanishing_pools_for_a_full_reservation(google):
    config = rig.config_of(pools=[rig.SLICE | {"reservation": "block"}])
    empty(google)
    finish(config, "up")
    point = next(one for one in finish(config, "down").points() if "nodePools" in one.write and one.when == "after")
    finish(config, "up")
    google.play({"durations": BRISK | {"node_pool_delete": 2 * google.speed}})
    crash(config, "down", point)
    rig.must_be_up(config, cloud_only=True)


class Countdown(Wire):
    """Crashes at the nth Kubernetes write, whichever that is."""

    def __init__(self, session, nth, when):
        super().__init__(session)
        self.nth, self.when = nth, when

    def is_due(self, point):
        # Writes that are in flight together can carry the count past the nth before another begins.
        return (point.write, point.when) == ("Kubernetes", self.when) and point.nth >= self.nth


@pytest.fixture
def wires(monkeypatch):
    """The Kubernetes calls of the runs on these wires pass through them too."""
    tapped, send = [], Kubernetes._send

    def through_wire(self, verb, *arguments, **query):
        wire = next((one for one in tapped if one.session.cloud.google is self._google), None)
        if wire is None:
            return send(self, verb, *arguments, **query)
        write = None if verb == "GET" or "dryRun" in query else "Kubernetes"
        return wire.carry(write, lambda: send(self, verb, *arguments, **query), lambda _: True)

    monkeypatch.setattr(Kubernetes, "_send", through_wire)
    return tapped


def in_cluster(config):
    kubernetes = rig.kubernetes_of(config)
    kinds = [("v1", kind) for kind in ("PersistentVolume", "PersistentVolumeClaim", "Service", "ServiceAccount")]
    kinds += [("apps/v1", "Deployment"), ("batch/v1", "Job")]
    found = [one for kind in kinds for one in kubernetes.items(*kind)]
    staying = [one for one in found if "deletionTimestamp" not in one["metadata"]]
    return {(one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"]) for one in staying}


def load_balancer(name):
    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


@pytest.mark.soak
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_sample_of_kubernetes_writes(sandbox, wires, record_property, name):
    """Each run dies a few writes after the last one did, until one gets through."""
    config, dice = rig.bundled(name), random.Random(name)

    def survives(command, nth):
        wires.append(Countdown(rig.session_of(config), nth, dice.choice(["before", "after"])))
        summary = wires[-1].play(command)
        record_property("crash points: Kubernetes", int(summary is None))
        return summary

    def up(session):
        return bring_up(session, skip_preflight=True)

    checks = {(one.kind, one.target, one.status) for one in rig.must_be_up(config).checks}
    clean = {"up": contents(sandbox), "inside": in_cluster(config)}
    finish(config, "down")
    clean["down"] = contents(sandbox)
    finish(config, "delete")

    assert not survives(up, 3)
    finish(config, "delete")
    assert sandbox.inventory() == []

    summary = next(filter(None, (survives(up, dice.randint(1, 3) + round) for round in range(50))))
    assert summary.status == "ready", summary.problems
    assert {(one.kind, one.target, one.status) for one in summary.checks} == checks
    assert in_cluster(config) == clean["inside"]
    assert not damage(contents(sandbox), clean["up"])
    assert rig.plan(config).status == "unchanged"

    save_checkpoints(config)
    data = stored_data(sandbox)
    for index in range(4):
        rig.kubernetes_of(config).create(load_balancer(f"dashboard-{index}"))
    assert not survives(COMMANDS["down"], 1)
    rig.must_be_up(config)
    assert not damage(contents(sandbox), clean["up"])
    assert not survives(COMMANDS["down"], 2)
    finish(config, "down")
    assert not damage(contents(sandbox), clean["down"])
    assert not losses(sandbox, data)
