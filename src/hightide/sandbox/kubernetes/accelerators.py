"""The variables that tell a user's program about its accelerators. CPU devices stand in for the chips."""

from collections.abc import Mapping

from hightide.sandbox.kubernetes.devices import Host, gets_worker_ids
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.pools import GPU, TPU, Node

COORDINATOR_PORT = 8482


def gke_variables(pod: Pod) -> dict[str, str]:
    """What GKE adds to a pod of a multi-host TPU Job."""
    if not (pod.asks_for(TPU) and gets_worker_ids(pod)):
        return {}
    job, subdomain = pod.job["metadata"]["name"], pod.spec["subdomain"]
    hosts = [f"{job}-{index}.{subdomain}" for index in range(pod.job["spec"]["parallelism"])]
    return {"TPU_WORKER_ID": str(pod.index), "TPU_WORKER_HOSTNAMES": ",".join(hosts)}


def jax_variables(pod: Pod, node: Node, env: Mapping[str, str]) -> dict[str, str]:
    """What JAX would learn from the chips, and on TPUs would work out from the pod's variables."""
    devices = Host.of(pod, node).devices if pod.asks_for(TPU) else pod.asks_for(GPU) or 1
    # Without the last, JAX asks Google's metadata server whether it is on a TPU.
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "TPU_SKIP_MDS_QUERY": "1"}
    if not pod.asks_for(TPU):
        return variables
    hosts = env.get("TPU_WORKER_HOSTNAMES", "localhost").split(",")
    coordinator, slices, slice_id = hosts[0], 1, 0
    if address := env.get("MEGASCALE_COORDINATOR_ADDRESS"):
        coordinator = address.partition(":")[0]
        slices, slice_id = int(env.get("MEGASCALE_NUM_SLICES", 1)), int(env.get("MEGASCALE_SLICE_ID", 0))
    if slices * len(hosts) == 1:
        return variables
    found = {
        "JAX_COORDINATOR_ADDRESS": f"{coordinator}:{COORDINATOR_PORT}",
        "JAX_NUM_PROCESSES": str(slices * len(hosts)),
        "JAX_PROCESS_ID": str(slice_id * len(hosts) + int(env.get("TPU_WORKER_ID", 0))),
    }
    return variables | {name: value for name, value in found.items() if name not in env}
