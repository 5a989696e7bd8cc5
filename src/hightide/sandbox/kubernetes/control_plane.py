"""A real etcd, API server, scheduler and controller manager."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp

from hightide.sandbox.kubernetes.api import Api, ClusterError
from hightide.sandbox.kubernetes.authority import Authority
from hightide.sandbox.kubernetes.processes import reserve_port, running
from hightide.sandbox.programs import program

START_SECONDS = 120

# Socket files in the private folder; etcd wants their names to look like host:port.
ETCD, ETCD_PEER = "etcd:1", "etcd:2"

# The sandbox does the work of the node controllers itself, and no Service has a backend.
IDLE_CONTROLLERS = (
    "node-lifecycle-controller",
    "node-ipam-controller",
    "ttl-controller",
    "persistentvolume-attach-detach-controller",
    "endpoints-controller",
    "endpointslice-controller",
    "endpointslice-mirroring-controller",
    "horizontal-pod-autoscaler-controller",
)

# Whatever the API server would dial (webhooks, proxies, aggregated APIs) goes to a socket that does not exist.
NO_EGRESS = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {"name": name, "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "no-egress"}}}}
        for name in ("cluster", "controlplane")
    ],
}


class ControlPlane:
    """Its processes last as long as `stack`."""

    def __init__(self, folder: Path, authority: Authority, stack: AsyncExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._processes: dict[str, asyncio.subprocess.Process] = {}
        self._port = stack.enter_context(reserve_port()).getsockname()[1]
        (folder / "ca.pem").write_text(authority.pem)
        (folder / "egress.json").write_text(json.dumps(NO_EGRESS))
        authority.issue(folder / "server.pem", "kube-apiserver")
        authority.issue(folder / "tokens.pem", "service-accounts")
        admin = authority.issue(folder / "admin.pem", "sandbox-admin", "system:masters")
        self.api = Api(f"https://127.0.0.1:{self._port}", authority.client_context(admin))
        stack.push_async_callback(self.api.session.close)

    async def start(self) -> None:
        await self._start_etcd()
        await self._until("etcd", self._etcd_listens)
        await self._start_apiserver()
        await self._until("kube-apiserver", lambda: self._answers("/healthz"))
        await self._start_controllers()
        await self._until("kube-apiserver", lambda: self._answers("/readyz"))
        # No pod can be created before this account exists.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        await self._until("kube-controller-manager", lambda: self._answers(account))

    async def _start_etcd(self) -> None:
        await self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls=unix://{ETCD}",
            f"--advertise-client-urls=unix://{ETCD}",
            f"--listen-peer-urls=unix://{ETCD_PEER}",
            f"--initial-advertise-peer-urls=unix://{ETCD_PEER}",
            f"--initial-cluster=default=unix://{ETCD_PEER}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
        )

    async def _start_apiserver(self) -> None:
        await self._spawn(
            "kube-apiserver",
            f"--etcd-servers=unix://{ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--permit-port-sharing",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=ca.pem",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-key-file=tokens.pem",
            "--service-account-signing-key-file=tokens.pem",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--enable-admission-plugins=ExtendedResourceToleration",
            # No real operator runs, so a chart's webhook would refuse everything.
            "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,TaintNodesByCondition",
            "--enable-aggregator-routing",
            "--egress-selector-config-file=egress.json",
            "--enable-priority-and-fairness=false",
            # With etcd 3.4 this feature fails every watch that names no resource version.
            "--feature-gates=WatchList=false",
            "--profiling=false",
        )

    async def _start_controllers(self) -> None:
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {"server": self.api.url, "certificate-authority": "ca.pem"}}],
            "users": [{"name": "admin", "user": {"client-certificate": "admin.pem", "client-key": "admin.pem"}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
            "current-context": "local",
        }
        (self._folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        common = (
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        )
        await self._spawn("kube-scheduler", *common)
        await self._spawn(
            "kube-controller-manager",
            *common,
            "--controllers=*," + ",".join(f"-{name}" for name in IDLE_CONTROLLERS),
            "--root-ca-file=ca.pem",
            "--service-account-private-key-file=tokens.pem",
            "--flex-volume-plugin-dir=plugins",
            "--pvclaimbinder-sync-period=1s",
            "--concurrent-job-syncs=16",
        )

    async def _spawn(self, name: str, *arguments: str) -> None:
        path = await asyncio.to_thread(program, name)
        # Collecting garbage less often starts the servers sooner; the limit keeps large clusters in bounds.
        env = {"GOGC": "200", "GOMEMLIMIT": "1GiB"}
        child = running([path, *arguments], self._folder / f"{name}.log", env, self._folder)
        self._processes[name] = await self._stack.enter_async_context(child)

    async def _etcd_listens(self) -> bool:
        return (self._folder / ETCD).exists()

    async def _answers(self, path: str) -> bool:
        with suppress(aiohttp.ClientError):
            async with self.api.session.get(self.api.url + path) as response:
                return response.ok
        return False

    async def _until(self, awaited: str, ready: Callable[[], Awaitable[bool]]) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                while not await ready():
                    for name, process in self._processes.items():
                        if process.returncode is not None:
                            raise self._failure(name, f"exited with status {process.returncode}")
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise self._failure(awaited, f"was not ready in {START_SECONDS} s") from None

    def _failure(self, name: str, problem: str) -> ClusterError:
        lines = (self._folder / f"{name}.log").read_text(errors="replace").splitlines()
        return ClusterError("\n".join([f"{name} {problem}. Its log ends:", *lines[-10:]]))
