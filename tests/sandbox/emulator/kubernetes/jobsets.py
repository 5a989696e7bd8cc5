"""A JobSet over two slices of two hosts, and ways to look at it."""

from pathlib import Path

from hightide import sandbox
from tests.sandbox.emulator.kubernetes.rig import CORE, eventually, pool

CHARTS = Path(sandbox.__file__).parent / "charts"
JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2/namespaces/default/jobsets"
PREFIX, POOL = "jobset.sigs.k8s.io/", "cloud.google.com/gke-nodepool"
SLICES = ("left", "right")
MEGASCALE = {"NUM_SLICES": "global-replicas", "SLICE_ID": "job-global-index", "COORDINATOR_ADDRESS": "coordinator"}


def slice_pool(name):
    return pool(name, "ct6e-standard-4t", "2x4")


def jobset(name, command=("true",), container=None, pod=None, replicas=2, **spec):
    env = [
        {"name": f"MEGASCALE_{key}", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{PREFIX}{label}']"}}}
        for key, label in MEGASCALE.items()
    ]
    main = {"name": "main", "image": "jax", "command": list(command), "env": env}
    main |= {"resources": {"limits": {"google.com/tpu": "4"}}} | (container or {})
    template = {
        "metadata": {"annotations": {"gke-gcsfuse/volumes": "true"}},
        "spec": {"restartPolicy": "Never", "containers": [main], **(pod or {})},
    }
    job = {"spec": {"parallelism": 2, "completions": 2, "backoffLimit": 0, "template": template}}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": name, "annotations": {f"alpha.{PREFIX}exclusive-topology": POOL}},
        "spec": {
            "replicatedJobs": [{"name": "slice", "replicas": replicas, "template": job}],
            "coordinator": {"replicatedJob": "slice"},
            "network": {"subdomain": f"{name}-hosts"},
            **spec,
        },
    }


def pods_of(rig, name):
    return rig.get(f"{CORE}/pods", labelSelector=f"{PREFIX}jobset-name={name}")["items"]


def running(rig, name, attempt=0, count=4):
    """The attempt's pods in the order of their hosts, once all are running."""

    def probe():
        pods = [
            pod
            for pod in pods_of(rig, name)
            if pod["metadata"]["labels"][f"{PREFIX}restart-attempt"] == str(attempt)
            and pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
        ]
        return len(pods) == count and pods

    return eventually(probe)


def names(pods):
    return [pod["metadata"]["name"] for pod in pods]


def status(rig, name):
    return rig.get(f"{JOBSETS}/{name}").get("status", {})


def conditions(holder):
    return {found["type"]: f"{found['status']}/{found['reason']}" for found in holder.get("conditions", [])}


def suspend(rig, name, suspended=True):
    assert rig.patch(f"{JOBSETS}/{name}", {"spec": {"suspend": suspended}}).ok
