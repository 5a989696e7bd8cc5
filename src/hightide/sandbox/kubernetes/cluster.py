"""One GKE cluster's inside, as the Google side of the sandbox drives it."""

import asyncio
import copy
import shutil
import socket
import ssl
from contextlib import AsyncExitStack
from pathlib import Path

from hightide.sandbox.kubernetes.api import Api, ClusterError, Json
from hightide.sandbox.kubernetes.authority import Authority
from hightide.sandbox.kubernetes.autoscaler import autoscale
from hightide.sandbox.kubernetes.cloud import Cloud
from hightide.sandbox.kubernetes.control_plane import ControlPlane
from hightide.sandbox.kubernetes.dra import publish_devices
from hightide.sandbox.kubernetes.faults import Faults
from hightide.sandbox.kubernetes.fleet import Fleet
from hightide.sandbox.kubernetes.gateway import Gateway
from hightide.sandbox.kubernetes.kubelet import Kubelet
from hightide.sandbox.kubernetes.operators.admission import Admission
from hightide.sandbox.kubernetes.operators.compute_domains import ComputeDomains
from hightide.sandbox.kubernetes.operators.jobset import JobSetController
from hightide.sandbox.kubernetes.operators.kueue import Kueue
from hightide.sandbox.kubernetes.operators.manager import Manager
from hightide.sandbox.kubernetes.preinstalled import load_crds, preinstall
from hightide.sandbox.kubernetes.provisioner import Provisioner

__all__ = ["Cluster", "ClusterError", "Json"]


class Cluster:
    """Call `start` before `update` and `set_pool`, and `stop` in any case, even if it never started.

    All JSON is GKE's REST form: camelCase, enums by name, int64 as text or number.
    """

    def __init__(self, folder: Path, authority: Authority, cloud: Cloud, faults: Faults) -> None:
        """Reserve the endpoint, `127.0.0.1:PORT`. `folder` is made by `start` and removed by `stop`."""
        self._folder, self._authority, self._cloud, self._faults = folder.absolute(), authority, cloud, faults
        self._stack = AsyncExitStack()
        self._socket = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._starting: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._parts: tuple[Api, Fleet, Gateway] | None = None
        self.endpoint = f"127.0.0.1:{self._socket.getsockname()[1]}"

    async def start(self, cluster: Json) -> None:
        """Start the control plane, without nodes. Raises ClusterError or ProgramError; safe to cancel.

        Reads name, addonsConfig, networkConfig, workloadIdentityConfig, locations and currentMasterVersion.
        """
        if self._starting or self._stopping:
            raise ClusterError("A cluster starts only once.")
        self._starting = asyncio.create_task(self._start(copy.deepcopy(cluster)))
        try:
            await self._starting
        except BaseException:
            caller = asyncio.current_task()
            overtaken = self._stopping and caller and not caller.cancelling()
            await self.stop()
            if overtaken:
                raise ClusterError("The cluster was stopped while it started.") from None
            raise

    async def update(self, cluster: Json) -> None:
        """Follow a change of add-ons, networking or version."""
        api, fleet, _ = self._running()
        fleet.cluster = copy.deepcopy(cluster)
        await preinstall(api, cluster)

    async def set_pool(self, pool: Json, count: int) -> None:
        """Give a pool `count` nodes in all, spread over its locations. Nodes that stay keep their UIDs.

        A multi-host slice needs `placementPolicy.tpuTopology`, which GKE fills in beside a `policyName`.
        To replace the nodes, as an upgrade does, call `remove_pool` first.
        """
        await self._running()[1].set_pool(copy.deepcopy(pool), count)

    async def remove_pool(self, name: str) -> None:
        """Delete a pool's nodes and their pods. An unknown pool is fine."""
        if self._parts:
            await self._parts[1].remove_pool(name)

    async def set_faults(self, faults: Faults) -> None:
        """Put a changed scenario in force, at any time."""
        self._faults = faults
        if self._parts:
            _, fleet, gateway = self._parts
            gateway.set_faults(faults)
            await fleet.set_faults(faults)

    async def stop(self) -> None:
        """End every process. Disks of dynamic claims stay behind, as in GKE. Safe to repeat."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    def _running(self) -> tuple[Api, Fleet, Gateway]:
        if not self._parts:
            raise ClusterError("The cluster is not running.")
        return self._parts

    async def _start(self, cluster: Json) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700, parents=True)  # private: it holds the keys and etcd's sockets
        self._stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        control_plane = ControlPlane(self._folder, self._authority, self._stack)
        api = control_plane.api
        await control_plane.start()
        real_crds = await load_crds(api, self._faults.crds) if self._faults.crds else set()
        await preinstall(api, cluster)

        fleet = Fleet(api, cluster, self._faults)
        kubelet = Kubelet(api, self._cloud, fleet, self._folder / "pods")
        operators = Manager(api, [JobSetController(api), Kueue(api), ComputeDomains(api)])
        for work in (
            operators.run(),
            kubelet.run(),
            Provisioner(api, self._cloud, fleet).run(),
            publish_devices(api, fleet),
            autoscale(fleet, kubelet.pods, self._cloud),
        ):
            self._stack.push_async_callback(_cancel, asyncio.create_task(work))

        gateway = Gateway(api, self._cloud, kubelet, Admission(api, operators), self._faults, real_crds)
        self._parts = api, fleet, gateway
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._authority.issue(self._folder / "gateway.pem", "gateway"))
        listener = await asyncio.get_running_loop().create_server(
            gateway.server, sock=self._socket, ssl=tls, backlog=1024
        )
        self._stack.callback(gateway.disconnect)
        self._stack.callback(listener.close)

    async def _stop(self) -> None:
        if self._starting:
            await _cancel(self._starting)
        self._parts = None
        await self._stack.aclose()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
