"""One GKE cluster's inside, as the Google side of the sandbox drives it."""

import socket
from pathlib import Path
from typing import Any

from hightide.sandbox.kubernetes.authority import Authority
from hightide.sandbox.kubernetes.cloud import Cloud
from hightide.sandbox.kubernetes.faults import Faults

Json = dict[str, Any]


class ClusterError(Exception):
    """The control plane did not start, or refused the sandbox's own request."""


class Cluster:
    """Call `start` before the pool methods, and `stop` in any case, even if it never started.

    All JSON is GKE's REST form: camelCase, enums by name, int64 as text or number.
    """

    def __init__(self, folder: Path, authority: Authority, cloud: Cloud, faults: Faults) -> None:
        """Reserve the endpoint, `127.0.0.1:PORT`. `folder` is made by `start` and removed by `stop`."""
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self._socket.getsockname()[1]}"

    async def start(self, cluster: Json) -> None:
        """Start the control plane, without nodes. Raises ClusterError or ProgramError; safe to cancel.

        Reads name, addonsConfig, networkConfig, workloadIdentityConfig, locations and currentMasterVersion.
        """

    async def update(self, cluster: Json) -> None:
        """Follow a change of add-ons, networking or version."""

    async def set_pool(self, pool: Json, count: int) -> None:
        """Give a pool `count` nodes in all, spread over its locations. Nodes that stay keep their UIDs.

        A multi-host slice needs `placementPolicy.tpuTopology`, which GKE fills in beside a `policyName`.
        To replace the nodes, as an upgrade does, call `remove_pool` first.
        """

    async def remove_pool(self, name: str) -> None:
        """Delete a pool's nodes and their pods. An unknown pool is fine."""

    async def set_faults(self, faults: Faults) -> None:
        """Put a changed scenario in force, at any time."""

    async def stop(self) -> None:
        """End every process. Disks of dynamic claims stay behind, as in GKE. Safe to repeat."""
        self._socket.close()
