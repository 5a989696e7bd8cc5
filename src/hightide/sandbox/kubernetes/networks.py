"""The private network in which the pods of one attempt find each other. It has loopback and nothing else."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from subprocess import PIPE

from hightide.sandbox.kubernetes.api import Api
from hightide.sandbox.kubernetes.operators import jobset_children
from hightide.sandbox.kubernetes.operators.jobset_rules import with_defaults
from hightide.sandbox.kubernetes.operators.objects import JOBSETS, beside
from hightide.sandbox.kubernetes.pods import Pod

FIRST_ADDRESS = IPv4Address("127.1.0.1")


@dataclass(frozen=True)
class Peers:
    """The pods that share a network."""

    key: str
    hostnames: tuple[str, ...] = ()

    @classmethod
    async def of(cls, api: Api, pod: Pod) -> "Peers":
        """All pods of its JobSet, or else of its Indexed Job."""
        owner, jobs = pod.job, [pod.job]
        if pod.jobset and (jobset := await api.get(f"{beside(JOBSETS, pod.body)}/{pod.jobset}")):
            owner, jobs = jobset, list(jobset_children.jobs(jobset | {"spec": with_defaults(jobset["spec"])}))
        hostnames = tuple(
            f"{job['metadata']['name']}-{index}"
            for job in jobs
            if job and job["spec"].get("completionMode") == "Indexed"
            for index in range(job["spec"].get("completions", 1))
        )
        if pod.hostname not in hostnames:
            return cls(pod.uid)
        # Suspending and resuming each raise the generation.
        return cls(f"{pod.attempt}/{owner['metadata']['generation']}", hostnames)

    def hosts_file(self, pod: Pod, resolvable: bool) -> str:
        """The pod's /etc/hosts, which stands in for the cluster's DNS."""
        addresses = {name: FIRST_ADDRESS + position for position, name in enumerate(self.hostnames or [pod.hostname])}
        lines = ["127.0.0.1 localhost", f"{addresses[pod.hostname]} {pod.hostname}"]
        suffixes = ("", f".{pod.namespace}", f".{pod.namespace}.svc", f".{pod.namespace}.svc.cluster.local")
        for name, address in addresses.items() if resolvable else ():
            lines.append(" ".join([str(address), *(f"{name}.{pod.spec['subdomain']}{end}" for end in suffixes)]))
        return "\n".join(lines) + "\n"


async def is_resolvable(api: Api, pod: Pod) -> bool:
    """Pods find each other only through the headless Service that their subdomain names."""
    if "subdomain" not in pod.spec:
        return False
    service = (await api.get(f"/api/v1/namespaces/{pod.namespace}/services/{pod.spec['subdomain']}")).get("spec", {})
    selector = service.get("selector", {})
    return bool(service.get("clusterIP") == "None" and selector and selector.items() <= pod.labels.items())


class Networks:
    def __init__(self) -> None:
        self._namespaces: dict[str, tuple[int, int]] = {}
        self._members: Counter[str] = Counter()
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def joined(self, bwrap: Path, peers: Peers) -> AsyncIterator[tuple[int, int]]:
        """Descriptors of the peers' user and network namespaces, which last while any of them is here."""
        async with self._lock:
            if peers.key not in self._namespaces:
                self._namespaces[peers.key] = await _new_namespaces(bwrap)
        self._members[peers.key] += 1
        try:
            yield self._namespaces[peers.key]
        finally:
            self._members[peers.key] -= 1
            if not self._members[peers.key]:
                del self._members[peers.key]
                for descriptor in self._namespaces.pop(peers.key):
                    os.close(descriptor)


async def _new_namespaces(bwrap: Path) -> tuple[int, int]:
    options = ("--unshare-user", "--unshare-net", "--ro-bind", "/", "/")
    maker = await asyncio.create_subprocess_exec(
        bwrap, *options, "/bin/sh", "-c", "echo $$; read _", stdin=PIPE, stdout=PIPE, env={}
    )
    assert maker.stdin and maker.stdout
    try:
        folder = f"/proc/{int(await maker.stdout.readline())}/ns"
        return os.open(f"{folder}/user", os.O_RDONLY), os.open(f"{folder}/net", os.O_RDONLY)
    finally:
        maker.stdin.close()
        await maker.wait()
