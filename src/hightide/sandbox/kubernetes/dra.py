"""The devices that DRA drivers publish for each node. The real scheduler then keeps a pod off nodes that lack them."""

import asyncio
import logging
from collections.abc import Iterator

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.pools import GKE, Node, Pool

RESOURCES = "/apis/resource.k8s.io/v1"
NIC_DRIVER, NVLINK_DRIVER = "dra.net", "compute-domain.nvidia.com"

logger = logging.getLogger(__name__)


def extra_nics(pool: Pool) -> list[tuple[str, str]]:
    """Return the VPC and the subnet of each."""
    entries = pool._body.get("networkConfig", {}).get("additionalNodeNetworkConfigs", [])
    return [(one["network"].rpartition("/")[2], one["subnetwork"].rpartition("/")[2]) for one in entries]


def runs_dranet(pool: Pool) -> bool:
    return bool(pool.config.get("labels", {}).get(f"{GKE}gke-networking-dra-driver") == "true")


def nic_classes() -> Iterator[Json]:
    for name, is_rdma in ("mrdma.google.com", "true"), ("netdev.google.com", "false"):
        rule = f'device.driver == "{NIC_DRIVER}" && device.attributes["{NIC_DRIVER}"].rdma == {is_rdma}'
        yield {"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": rule}}]}}


async def publish_devices(api: Api, fleet: Fleet) -> None:
    """Keep a ResourceSlice for each driver on each node."""
    published: dict[str, Json] = {}

    def wanted() -> dict[str, Json]:
        return {found["metadata"]["name"]: found for node in fleet.nodes.values() for found in _slices(node)}

    while True:
        await fleet.until(lambda: wanted().keys() != published.keys())
        due = wanted()
        try:
            await asyncio.gather(
                *(api.delete(f"{RESOURCES}/resourceslices/{name}") for name in published.keys() - due.keys()),
                *(api.create(f"{RESOURCES}/resourceslices", due[name]) for name in due.keys() - published.keys()),
            )
        except ClusterError as error:
            logger.warning("Devices could not be published: %s", error)
            await asyncio.sleep(1)
        else:
            published.clear()
            published.update(due)


def _slices(node: Node) -> Iterator[Json]:
    machine, count = node.pool.machine, len(extra_nics(node.pool)) if runs_dranet(node.pool) else 0
    # A node has all of its machine's RDMA NICs, or none.
    rdma = machine.rdma_nics if count >= machine.rdma_nics else 0
    devices = {
        NIC_DRIVER: [{"name": f"nic-{n}", "attributes": {"rdma": {"bool": n < rdma}}} for n in range(count)],
        NVLINK_DRIVER: [{"name": "channel-0"}] if machine.family == "a4x" else [],
    }
    for driver in filter(devices.get, devices):
        pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node.name, "pool": pool, "devices": devices[driver]}
        yield {"metadata": {"name": f"{node.name}-{driver}"}, "spec": spec}
