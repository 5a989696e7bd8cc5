import os
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from hightide.sandbox.kubernetes import runtime
from hightide.sandbox.kubernetes.cloud import FUSE
from tests.sandbox.emulator.kubernetes.jobsets import JOBSETS, jobset, names, pods_of, running, status, suspend
from tests.sandbox.emulator.kubernetes.rig import CORE, eventually, pod_spec, pool

pytestmark = pytest.mark.usefixtures("confined")
HOLD = {"finalizers": ["example.com/keep"]}  # Keeps a deleted pod's last status readable.
BUCKET = {"name": "data", "csi": {"driver": FUSE, "volumeAttributes": {"bucketName": "run-jobs"}}}
TICK = "while :; do date +%s%N >> /data/$HOSTNAME; echo tick; sleep 0.05; done"


def start(rig, name, command, container=None, on="system", metadata=None, faults=None, **spec):
    rig.faults(run_jobs=["mine-*"], **(faults or {}))
    command = ["sh", "-c", command] if isinstance(command, str) else command
    common = {"name": name, "labels": {"hightide/job": f"mine-{name}"}, "annotations": {"gke-gcsfuse/volumes": "true"}}
    body = {"metadata": common | (metadata or {}), "spec": pod_spec(on, command, container=container, **spec)}
    rig.create(f"{CORE}/pods", body)


def mounts(**paths):
    return {"volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()]}


def ending(rig, name):
    rig.ended(name)
    return rig.status(name)["containerStatuses"][0]["state"]["terminated"]


def delete(rig, name, grace):
    rig.call("DELETE", f"{CORE}/pods/{name}", {"gracePeriodSeconds": grace})


def test_a_command_is_pid_1_and_sees_only_programs_and_its_volumes(rig, tmp_path):
    script = f"""
import os, signal, socket, sys
print(os.getpid(), os.getpgrp(), [name for name in os.listdir("/proc") if name.isdigit()], sys.prefix)
print([name for _, name in socket.if_nameindex()], "HIGHTIDE_HOME" in os.environ)
print([os.path.exists(path) for path in ({str(tmp_path)!r}, {__file__!r}, "/etc/shadow")])
print([os.access(path, os.W_OK) for path in ("/", "/usr", "/etc", sys.prefix, "/dev/shm", "/data")])
print(open("/proc/1/status").read().split("CapEff:")[1].split()[0].strip("0"), sorted(os.listdir("/proc/1/fd")))
"""
    volumes = [BUCKET, {"name": "shm", "emptyDir": {"medium": "Memory"}}]
    start(rig, "inside", ["python3", "-c", script], mounts(data="/data", shm="/dev/shm"), volumes=volumes)
    assert rig.ended("inside") == "Succeeded", rig.log("inside")
    assert rig.log("inside").splitlines() == [
        f"1 1 ['1'] {sys.prefix}",
        "['lo'] False",
        "[False, False, False]",
        "[False, False, False, False, True, True]",
        " ['0', '1', '2', '3']",
    ]


def test_a_job_that_is_not_named_is_not_run(rig):
    start(rig, "unnamed", "exit 3", metadata={"labels": {"hightide/job": "theirs"}})
    eventually(lambda: rig.status("unnamed")["phase"] != "Pending")
    time.sleep(0.5)
    assert rig.status("unnamed")["phase"] == "Running"


def test_nothing_runs_without_bubblewrap(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "bubblewrap", lambda: None)
    start(rig, "bare", ["touch", str(tmp_path / "ran")])
    assert "only under bubblewrap" in ending(rig, "bare")["message"]
    assert not (tmp_path / "ran").exists()


def test_a_missing_program_is_a_start_error_without_a_log(rig):
    start(rig, "missing", ["no-such-program"])
    ended = ending(rig, "missing")
    assert (ended["exitCode"], ended["reason"], rig.log("missing")) == (128, "StartError", "")
    assert "no-such-program" in ended["message"]


def test_deletion_signals_pid_1_alone_and_reports_its_exit_code(rig):
    child = "(trap 'echo child' TERM; while :; do sleep 0.05; done) &"
    start(rig, "polite", f"{child} trap 'sleep 0.3; echo saved; exit 0' TERM; echo up; wait", metadata=HOLD)
    eventually(lambda: rig.log("polite") == "up\n")
    followed = rig.call("GET", f"{CORE}/pods/polite/log?follow=true", stream=True)
    delete(rig, "polite", 600)
    assert followed.text == "up\nsaved\n"
    assert (rig.ended("polite"), ending(rig, "polite")["exitCode"]) == ("Succeeded", 0)


def test_a_second_deletion_shortens_the_grace_period(rig):
    start(rig, "deaf", ["sleep", "600"], metadata=HOLD)
    eventually(lambda: rig.status("deaf")["phase"] == "Running")
    delete(rig, "deaf", 600)
    time.sleep(2.5)
    assert rig.status("deaf")["phase"] == "Running"
    delete(rig, "deaf", 1)
    assert ending(rig, "deaf")["exitCode"] == 137


def test_logs_have_times(rig):
    start(rig, "timed", "echo early; sleep 1.1; echo late >&2")
    rig.ended("timed")
    (first, _), (second, text) = (line.split() for line in rig.log("timed", timestamps="true").splitlines())
    assert (datetime.fromisoformat(second) - datetime.fromisoformat(first)).total_seconds() > 0.5
    assert rig.log("timed", sinceTime=second) == f"{text}\n" == "late\n"
    assert rig.log("timed", sinceSeconds=600) == "early\nlate\n"
    assert "at most one" in rig.log("timed", sinceSeconds=1, sinceTime=first)
    assert [entry.stream for entry in rig.google.logs if entry.pod == "timed"] == ["stdout", "stderr"]


def test_secrets_config_maps_and_annotations_arrive_as_variables_and_files(rig):
    notice = {"path": "evict-at", "fieldRef": {"fieldPath": "metadata.annotations['evict-at']"}}
    volumes = [
        {"name": "key", "secret": {"secretName": "key"}},
        {"name": "notice", "downwardAPI": {"items": [notice]}},
    ]
    container = mounts(key="/key", notice="/etc/hightide") | {
        "envFrom": [{"configMapRef": {"name": "settings"}, "prefix": "MY_"}],
        "env": [
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "key", "key": "token"}}},
            {"name": "BOTH", "value": "$(MY_RATE)+$(TOKEN)+$(LATER)"},
            {"name": "LATER", "value": "x"},
        ],
    }
    script = (
        'echo "$BOTH" $(cat /key/token); until [ -s /etc/hightide/evict-at ]; do sleep 0.05; done; cat /etc/hightide/*'
    )
    start(rig, "configured", script, container, volumes=volumes)
    assert 'secret "key" not found' in rig.event("configured", "FailedMount")
    rig.create(f"{CORE}/secrets", {"metadata": {"name": "key"}, "stringData": {"token": "s3"}})
    eventually(lambda: "CreateContainerConfigError" in rig.log("configured"))
    rig.create(f"{CORE}/configmaps", {"metadata": {"name": "settings"}, "data": {"RATE": "7"}})
    eventually(lambda: rig.log("configured") == "7+s3+$(LATER) s3\n")
    rig.patch(f"{CORE}/pods/configured", {"metadata": {"annotations": {"evict-at": "noon"}}})
    rig.ended("configured")
    assert rig.log("configured").endswith("\nnoon")


def lose_host(rig, name):
    """Start a pod whose host is lost as soon as it logs, and see that its process is dead and the pod is not."""
    rig.pool(pool(name, "n2-standard-4"), 1)
    fault = {"pool": name, "fault": "not-ready", "after_log": "^tick", "times": 1}
    start(rig, name, TICK, mounts(data="/data"), name, HOLD, {"hosts": [fault]}, volumes=[BUCKET])
    eventually(lambda: "no route to host" in rig.log(name))
    eventually(
        lambda: (
            {"type": "Ready", "status": "False"}.items()
            <= next(c for c in rig.status(name)["conditions"] if c["type"] == "Ready").items()
        )
    )
    ticks = rig.google.folder / "run-jobs" / name
    before = ticks.read_text()
    delete(rig, name, 1)
    time.sleep(0.5)
    assert (ticks.read_text(), rig.status(name)["phase"]) == (before, "Running")


def test_a_host_that_returns_reports_its_killed_pod(rig):
    lose_host(rig, "returning")
    rig.faults()
    assert ending(rig, "returning")["exitCode"] == 137


def test_a_deleted_hosts_pod_is_disrupted_after_the_collectors_delay(rig):
    lose_host(rig, "removed")
    rig.faults(hosts=[{"pool": "removed", "fault": "not-ready", "after_log": "^tick", "times": 1}], pod_gc_seconds=2)
    rig.wait(rig.cluster.remove_pool("removed"))
    time.sleep(0.5)
    assert rig.status("removed")["phase"] == "Running"
    assert rig.ended("removed") == "Failed"
    assert ("DisruptionTarget", "DeletionByPodGC") in [
        (c["type"], c.get("reason")) for c in rig.status("removed")["conditions"]
    ]
    assert rig.pool(pool("removed", "n2-standard-4"), 1)[0]["status"]["conditions"][0]["status"] == "True"


MEET = """
import os, socket, time
rank, address = os.environ["JAX_PROCESS_ID"], (os.environ["MEGASCALE_COORDINATOR_ADDRESS"], 8482)
if rank == "0":
    server = socket.create_server(("", 8482))
    print(sorted(server.accept()[0].recv(9).decode() for _ in range(3)))
else:
    while (client := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    client.send(rank.encode())
    print(os.environ["TPU_WORKER_ID"], os.environ["TPU_WORKER_HOSTNAMES"])
"""


def test_the_hosts_of_a_jobset_meet_by_name(slices):
    slices.faults(run_jobs=["meet"])
    slices.create(JOBSETS, jobset("meet", ["python3", "-c", MEET]))
    assert eventually(lambda: status(slices, "meet").get("terminalState")) == "Completed"
    logs = [slices.log(name) for name in names(pods_of(slices, "meet"))]
    assert logs[0] == "['1', '2', '3']\n"
    assert logs[3] == "1 meet-slice-1-0.meet-hosts,meet-slice-1-1.meet-hosts\n"


def test_a_resumed_jobset_does_not_share_a_network_with_its_terminating_pods(slices):
    def network():
        pods = names(running(slices, "fresh", count=2))
        eventually(lambda: all(map(slices.log, pods)))
        [shared] = set(map(slices.log, pods))
        return shared.strip()

    slices.faults(run_jobs=["fresh"])
    command = ["sh", "-c", "readlink /proc/self/ns/net; sleep 600"]
    slices.create(JOBSETS, jobset("fresh", command, {"resources": {}}, {"terminationGracePeriodSeconds": 20}, 1))
    before = network()
    suspend(slices, "fresh")
    eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in pods_of(slices, "fresh")))
    suspend(slices, "fresh", False)
    assert network() not in (before, str(Path(f"/proc/{os.getpid()}/ns/net").readlink()))
