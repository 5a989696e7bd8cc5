import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests

from hightide.local import programs
from hightide.sandbox.kubernetes import control_plane
from hightide.sandbox.kubernetes.authority import Authority
from hightide.sandbox.kubernetes.cluster import Cluster, ClusterError
from hightide.sandbox.kubernetes.faults import Faults
from tests.sandbox.emulator.kubernetes.rig import CLUSTER, CORE, JOBS, REAL_CRDS, Google, eventually, pod_spec, started

CHARTS = Path(control_plane.__file__).parent.with_name("charts")


def processes_in(folder):
    return [child for child in psutil.process_iter(["cwd"]) if child.info["cwd"] == str(folder)]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_token_stops_working_the_moment_it_expires(rig):
    def status(header):
        return rig.call("GET", "/api/v1/nodes", headers={"Authorization": header}).status_code

    rig.google.tokens.add("brief")
    assert status("Bearer brief") == 200
    rig.google.tokens.remove("brief")
    assert (status("Bearer brief"), status(None), status("Basic good")) == (401, 401, 401)


def test_the_control_plane_has_one_loopback_port_and_a_private_folder(rig):
    folder = rig.folder / "cluster"
    sockets = [connection for child in processes_in(folder) for connection in child.net_connections()]
    assert [connection.laddr.ip for connection in sockets if connection.status == "LISTEN"] == ["127.0.0.1"]
    assert folder.stat().st_mode & 0o077 == 0


def test_a_watch_starts_from_the_present_and_streams(rig):
    rig.create(f"{CORE}/secrets", {"metadata": {"name": "before"}})
    rig.create(f"{CORE}/configmaps", {"metadata": {"name": "newer-than-any-secret"}})
    with rig.call("GET", f"{CORE}/secrets?watch=true", stream=True) as watch:
        events = map(json.loads, watch.iter_lines())
        assert next(events)["object"]["metadata"]["name"] == "before"
        rig.create(f"{CORE}/secrets", {"metadata": {"name": "after"}})
        assert next(events)["object"]["metadata"]["name"] == "after"


def test_an_unreachable_api_drops_connections(rig):
    rig.faults(api_unreachable=True)
    with pytest.raises(requests.ConnectionError):
        rig.get("/version")
    rig.faults()
    assert rig.get("/version")["major"] == "1"


def test_a_webhook_refuses_its_group_for_a_time(rig):
    def dry_run():
        job = {"metadata": {"name": "probe"}, "spec": {"template": {"spec": pod_spec("system")}}}
        return rig.call("POST", f"{JOBS}?dryRun=All", job)

    rig.faults(webhooks=[{"name": "mjob.kb.io", "group": "batch"}])
    assert dry_run().status_code == 500
    assert 'failed calling webhook "mjob.kb.io"' in dry_run().json()["message"]
    rig.create(f"{CORE}/configmaps", {"metadata": {"name": "unaffected"}})
    rig.faults(webhooks=[{"name": "mjob.kb.io", "group": "batch", "seconds": 0.2}])
    assert not dry_run().ok
    eventually(lambda: dry_run().ok)


def test_add_ons_bring_their_classes_and_crds(rig):
    classes = {entry["metadata"]["name"] for entry in rig.get("/apis/storage.k8s.io/v1/storageclasses")["items"]}
    assert classes >= {"standard-rwo", "gcsfusecsi-training", "gcsfusecsi-checkpointing", "gcsfusecsi-serving"}
    path = "/apis/networking.gke.io/v1/gkenetworkparamsets"
    assert rig.call("GET", path).status_code == 404
    rig.wait(rig.cluster.update(CLUSTER | {"networkConfig": {"enableMultiNetworking": True}}))
    assert rig.get(path)["items"] == []


def install(rig, chart, *options):
    return rig.helm(
        "upgrade", "--install", chart, CHARTS / chart, "-n", chart, "--create-namespace", "--wait", *options
    )


def test_the_webhook_chart_needs_cert_manager(rig):
    assert 'no matches for kind "Certificate"' in install(rig, "kuberay-tpu-webhook").stderr
    assert (
        "installCRDs"
        in rig.helm("template", CHARTS / "cert-manager", "--set=installCRDs=true,crds.enabled=true").stderr
    )
    for done in (install(rig, "cert-manager", "--set=crds.enabled=true"), install(rig, "kuberay-tpu-webhook")):
        assert done.returncode == 0, done.stderr
    assert (
        rig.get("/apis/apps/v1/namespaces/ray-system/deployments/kuberay-tpu-webhook")["status"]["readyReplicas"] == 1
    )


@pytest.mark.parametrize(
    ("chart", "deployment"),
    [
        ("kuberay-operator",) * 2,
        ("jobset", "jobset-controller"),
        ("kueue", "kueue-controller-manager"),
        ("generic", "mine"),
    ],
)
def test_charts_render_the_upstream_deployment(rig, chart, deployment):
    assert f"kind: Deployment\nmetadata:\n  name: {deployment}\n" in rig.helm("template", "mine", CHARTS / chart).stdout


@pytest.mark.soak
@pytest.mark.skipif(not REAL_CRDS.exists(), reason="the real CRDs are not here")
def test_real_crds_outrank_the_stand_ins(tmp_path):
    with started(tmp_path, crds=REAL_CRDS) as rig:
        rig.wait(rig.cluster.update(CLUSTER | {"networkConfig": {"enableMultiNetworking": True}}))
        for chart in ("kuberay-operator", "jobset", "kueue"):
            done = install(rig, chart)
            assert done.returncode == 0, done.stderr
        for api, collection, kind in (
            ("kueue.x-k8s.io/v1beta2", "resourceflavors", "ResourceFlavor"),
            ("jobset.x-k8s.io/v1alpha2", "namespaces/default/jobsets", "JobSet"),
            ("ray.io/v1", "namespaces/default/rayclusters", "RayCluster"),
            ("networking.gke.io/v1", "networks", "Network"),
        ):
            body = {"apiVersion": api, "kind": kind, "metadata": {"name": "typo"}, "spec": {"typo": 1}}
            answer = rig.call("POST", f"/apis/{api}/{collection}?fieldValidation=Strict", body)
            assert 'unknown field "spec.typo"' in answer.json()["message"]


def test_a_failed_start_says_why_and_leaves_nothing(tmp_path, monkeypatch):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho out of disk\nexit 3\n")
    broken.chmod(0o700)
    monkeypatch.setattr(control_plane, "program", lambda name: programs.program(name) if name == "etcd" else broken)
    cluster = Cluster(tmp_path / "cluster", Authority(), Google(tmp_path), Faults())
    with pytest.raises(ClusterError, match=r"kube-apiserver exited with status 3\. Its log ends:\nout of disk"):
        asyncio.run(cluster.start(CLUSTER))
    assert not (tmp_path / "cluster").exists()


@pytest.mark.parametrize(("how", "error"), [("stop", ClusterError), ("cancel", asyncio.CancelledError)])
def test_a_start_can_be_interrupted(tmp_path, how, error):
    async def interrupt():
        cluster = Cluster(tmp_path / "cluster", Authority(), Google(tmp_path), Faults())
        start = asyncio.create_task(cluster.start(CLUSTER))
        await asyncio.to_thread(eventually, (tmp_path / "cluster" / "kube-apiserver.log").exists)
        children = processes_in(tmp_path / "cluster")
        if how == "stop":
            await cluster.stop()
        else:
            start.cancel()
        with pytest.raises(error):
            await start
        return children

    children = asyncio.run(interrupt())
    assert children
    eventually(lambda: not any(map(alive, children)))


def test_children_die_with_a_killed_sandbox(tmp_path):
    script = """
import asyncio, pathlib, sys
from hightide.sandbox.kubernetes.processes import running
async def main(folder):
    async with running(["/bin/sh", "-c", "sleep 600 & sleep 600"], folder / "log", {}, folder) as child:
        await child.wait()
asyncio.run(main(pathlib.Path(sys.argv[1])))
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as sandbox:
        try:
            eventually(lambda: len(processes_in(tmp_path)) >= 3)
        finally:
            sandbox.kill()
    eventually(lambda: not processes_in(tmp_path))
