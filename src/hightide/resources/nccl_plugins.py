"""Google's NCCL plug-ins: which one a pool's GPUs use, what it needs in a pod, and whether `install` brings it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hightide.resources.fields import at
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.software import Install
from hightide.spec.values import Json

REGISTRY = "us-docker.pkg.dev/gce-ai-infra"
HOST_FOLDER = "/home/kubernetes/bin"
LIBRARIES = "/usr/local/nvidia/lib64"
GIB_FOLDER = "/usr/local/gib"
TCPX_SOCKETS = "/run/tcpx"
APERTURES = "/dev/aperture_devices"
DRA_DRIVER = "nvidia-dra-driver-gpu"
DRA_DRIVER_NAMES = "nvidia-dra-driver|dra-driver-nvidia|k8s-dra-driver-gpu"
"""What its chart and its image have been called."""
ACCELERATOR_LABEL = "cloud.google.com/gke-accelerator"
_ELASTIC_FROM = (25, 8)


@dataclass(frozen=True)
class Plugin:
    family: Literal["tcpx", "tcpxo", "gib"]
    nics: int
    """How many NICs it drives: RDMA NICs for gIB, ordinary ones for the others."""
    installer_image: str | None
    """None where the job's own image must hold the plug-in."""
    daemon_image: str | None = None
    """The sidecar that TCPX and TCPXO need beside each job."""
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return {"tcpx": "GPUDirect-TCPX", "tcpxo": "GPUDirect-TCPXO", "gib": "gIB"}[self.family]


def _settings(**values: object) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": LIBRARIES} | {f"NCCL_{name}": str(value) for name, value in values.items()}


def _interfaces(count: int) -> str:
    return ",".join(f"eth{number}" for number in range(1, count + 1))


_TCPX = Plugin(
    "tcpx",
    4,
    f"{REGISTRY}/gpudirect-tcpx/nccl-plugin-gpudirecttcpx-dev:v3.1.9",
    f"{REGISTRY}/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12",
    _settings(
        SOCKET_IFNAME="eth0",
        ALGO="Ring,Tree",
        PROTO="Simple",
        CROSS_NIC=0,
        NET_GDR_LEVEL="PIX",
        P2P_PXN_LEVEL=0,
        DYNAMIC_CHUNK_SIZE=524288,
        P2P_NET_CHUNKSIZE=524288,
        P2P_PCI_CHUNKSIZE=524288,
        P2P_NVL_CHUNKSIZE=1048576,
        BUFFSIZE=4194304,
        NSOCKS_PERTHREAD=4,
        SOCKET_NTHREADS=1,
        GPUDIRECTTCPX_SOCKET_IFNAME=_interfaces(4),
        GPUDIRECTTCPX_CTRL_DEV="eth0",
        GPUDIRECTTCPX_TX_BINDINGS="eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
        GPUDIRECTTCPX_RX_BINDINGS="eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191",
        GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS=500000,
        # By default the plug-in looks in /tmp, which the job may want for itself.
        GPUDIRECTTCPX_UNIX_CLIENT_PREFIX=TCPX_SOCKETS,
    ),
)
_TCPXO_DAEMON = f"{REGISTRY}/gpudirect-tcpxo/tcpgpudmarxd-dev"
# Each release of the plug-in works with one release of the daemon.
_TCPXO_DAEMONS = {
    "v1.0.8-1": "v1.0.14",
    "v1.0.9-1": "v1.0.15",
    "v1.0.11": "v1.0.17",
    "v1.0.12": "v1.0.18",
    "v1.0.14": "v1.0.20",
    "v1.0.15": "v1.0.21",
}
_TCPXO_AT_COMMIT = {"a32cd5152c6ac430ed0651199484853baa14f2d0": "v1.0.14"}
_TCPXO = Plugin(
    "tcpxo",
    8,
    f"{REGISTRY}/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.15",
    f"{_TCPXO_DAEMON}:{_TCPXO_DAEMONS['v1.0.15']}",
    _settings(
        LIB_DIR=LIBRARIES,
        SOCKET_IFNAME="eth0",
        CROSS_NIC=0,
        PROTO="Simple,LL128",
        MIN_NCHANNELS=4,
        NET_GDR_LEVEL="PIX",
        NVLS_ENABLE=1,
        NVLSTREE_MAX_CHUNKSIZE=131072,
        P2P_NET_CHUNKSIZE=524288,
        P2P_PCI_CHUNKSIZE=524288,
        P2P_NVL_CHUNKSIZE=1048576,
        BUFFSIZE=8388608,
        TUNER_PLUGIN="libnccl-tuner.so",
        TUNER_CONFIG_PATH=f"{LIBRARIES}/a3plus_tuner_config.textproto",
        SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE=f"{LIBRARIES}/a3plus_guest_config.textproto",
        FASTRAK_CTRL_DEV="eth0",
        FASTRAK_IFNAME=_interfaces(8),
        FASTRAK_NUM_FLOWS=2,
        FASTRAK_USE_SNAP=1,
        FASTRAK_USE_LLCM=1,
        FASTRAK_LLCM_DEVICE_DIRECTORY=APERTURES,
        FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS=600000,
        FASTRAK_ENABLE_CONTROL_CHANNEL=0,
        FASTRAK_ENABLE_HOTPATH_LOGGING=0,
    )
    | {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"},
)


def _gib(tuner: str) -> Plugin:
    variables = _settings(
        NET="gIB",
        CROSS_NIC=0,
        NET_GDR_LEVEL="PIX",
        P2P_NET_CHUNKSIZE=131072,
        NVLS_CHUNKSIZE=524288,
        IB_ADAPTIVE_ROUTING=1,
        IB_QPS_PER_CONNECTION=4,
        IB_TC=52,
        IB_FIFO_TC=84,
        TUNER_CONFIG_PATH=f"{GIB_FOLDER}/configs/tuner_config_{tuner}.txtpb",
    )
    return Plugin("gib", 8, f"{REGISTRY}/gpudirect-gib/nccl-plugin-gib:v1.1.0", variables=variables)


PLUGINS = {
    "a3-highgpu-8g": _TCPX,
    "a3-megagpu-8g": _TCPXO,
    "a3-ultragpu-8g": _gib("a3u"),
    "a4-highgpu-8g": _gib("a4"),
    # Google publishes no values for A4X, so the rest come from the plug-in's own script, on the node.
    "a4x-highgpu-4g": Plugin(
        "gib", 4, f"{REGISTRY}/gpudirect-gib/nccl-plugin-gib-arm64:v1.1.0", variables=_settings(NET="gIB")
    ),
    "a4x-maxgpu-4g-metal": Plugin("gib", 8, None, variables={"LD_LIBRARY_PATH": f"{LIBRARIES}:{GIB_FOLDER}/lib64"}),
}
"""By machine type."""

_SIGNS = {"tcpx": r"tcpx(?!o|-dev)", "tcpxo": "tcpxo", "gib": r"\bgib\b|nccl-rdma", "injector": "device-injector"}


def plugin_for(config: Config, pool: Pool) -> Plugin:
    """Return the plug-in of the pool's machine type, with the daemon that fits the release under `install`."""
    plugin = PLUGINS[pool.machine_type]
    if plugin.family != "tcpxo":
        return plugin
    sources = " ".join(_installers(config, "tcpxo", pool))
    releases = [*re.findall(r":(v[\d.-]+)", sources), *(v for at_, v in _TCPXO_AT_COMMIT.items() if at_ in sources)]
    if not (release := next((release for release in releases if release in _TCPXO_DAEMONS), None)):
        return plugin
    installer = f"{str(plugin.installer_image).rpartition(':')[0]}:{release}"
    return replace(plugin, installer_image=installer, daemon_image=f"{_TCPXO_DAEMON}:{_TCPXO_DAEMONS[release]}")


def is_under_install(config: Config, part: str, pool: Pool) -> bool:
    """Return whether `install` brings a plug-in's family, or the device `injector`, to this pool."""
    return any(_installers(config, part, pool))


def _installers(config: Config, part: str, pool: Pool) -> Iterator[str]:
    """Yield what names each such entry. A URL or a chart is not fetched to look inside."""
    for step in config.install:
        yield from (_names_in(body) for body in step.objects if installs(body, part, pool))
        source = step.url or step.chart or ""
        # Google has one gIB installer for A4X, and another for A3 Ultra and A4.
        is_for_others = "nccl-rdma-installer" in source and ("a4x" in source) != pool.machine.is_arm
        if source and not is_for_others and _is_named_like(part, f"{step.name} {source}"):
            yield source


def installs(body: Json, part: str, pool: Pool) -> bool:
    """Return whether an object is a DaemonSet that installs this part on GPUs like the pool's."""
    if body.get("kind") != "DaemonSet" or not _is_named_like(part, _names_in(body)):
        return False
    placement = str([at(body, f"spec.template.spec.{key}") for key in ("nodeSelector", "affinity")])
    gpus = re.findall(r"'(nvidia-[-\w]+)'", placement) if ACCELERATOR_LABEL in placement else []
    return not gpus or pool.gpu_type in gpus


def _is_named_like(part: str, names: str) -> bool:
    """Google keeps tests, settings and a metrics server beside each installer."""
    return bool(re.search(_SIGNS[part], names)) and not re.search("nccl-config|nccl-test|metrics-server", names)


def _names_in(daemon_set: Json) -> str:
    lists = (at(daemon_set, f"spec.template.spec.{key}") for key in ("initContainers", "containers"))
    images = [str(at(container, "image", "")) for one in lists if isinstance(one, list) for container in one]
    return " ".join([daemon_set["metadata"]["name"], *images])


def users_dra_driver(config: Config) -> Install | None:
    """Return the entry of `install` that brings NVIDIA's DRA driver, which joins A4X nodes by NVLink."""
    return next((step for step in config.install if re.search(DRA_DRIVER_NAMES, step.chart or "")), None)


def is_elastic(version: str | None) -> bool:
    """Return whether this DRA driver lets nodes join and leave a ComputeDomain. Releases after 25.12 are 0.x again."""
    number = tuple(map(int, re.findall(r"\d+", version or "")[:2]))
    return not (25, 0) <= number < _ELASTIC_FROM
