"""What hightide installs and runs in the cluster: operators, a RayCluster and the checks."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from hightide.spec.model import Model
from hightide.spec.performance import Performance
from hightide.spec.values import (
    CHOICE,
    Duration,
    Freeform,
    Image,
    ShortName,
    Text,
    matching,
    parse_duration,
)

Argument = Annotated[Text, matching(r"[^-\s][^\x00-\x1f]*", "text that does not start with `-`")]
Url = Annotated[Text, matching(r"https?://\S+", "an http or https address")]
AddonChart = Literal["cert-manager", "kuberay-operator", "kuberay-tpu-webhook", "jobset", "kueue"]


class Chart(Model):
    chart: Argument | None = None
    """An `oci://` or `https://` address, a name in `repo`, or a path that starts with `.` or `/`."""
    repo: Url | None = None
    """The chart repository."""
    version: Argument | None = None
    """The chart's version."""
    values: Freeform = Field(default_factory=dict)
    """Helm values."""


class Addons(Model):
    ray: Annotated[Literal["managed", "helm"], CHOICE] | None = None
    """KubeRay as GKE's add-on, or through Helm with cert-manager and the TPU webhook."""
    kueue: bool = False
    """Kueue, with a queue `user-queue` that admits jobs to each slice once it passes its checks."""
    queues: bool = True
    """Turn it off to bring your own Kueue flavors and queues under `install`."""
    jobset: bool = False
    """JobSet, even where no job has `slices`."""
    cert_manager: bool = False
    """cert-manager, even where nothing else needs it."""
    nccl_plugin: bool | None = None
    """Installs the NCCL plug-in that a GPU pool needs and `install` lacks. On, except in an existing cluster."""
    charts: dict[AddonChart, Chart] = Field(default_factory=dict)
    """Another source, version or values for an add-on's chart."""


class RayCluster(Model):
    name: ShortName = "ray"
    """The RayCluster's name."""
    image: Image | None = None
    """For the head and the workers. By default `rayproject/ray:2.56.1-py311` for a new RayCluster."""
    pools: list[ShortName] | None = None
    """The pools that get a worker group; by default every TPU and GPU pool."""
    volumes: list[ShortName] | None = None
    """By default every shared volume."""
    fast_network: bool = True
    """Turn it off to leave the extra NICs and the NCCL plug-in out of the workers."""


def _switch(value: object) -> object:
    return value if isinstance(value, dict | list | Performance) else {"enabled": value}


class Checks(Model):
    timeout: Duration = parse_duration("20m")
    """How long a check may take, with image pulls and autoscaling."""
    unschedulable_after: Duration = parse_duration("2m")
    """How long a pod may stay unschedulable, unmountable or unpullable before its check fails."""
    jax_image: Image = "us-docker.pkg.dev/cloud-tpu-images/jax-ai-image/tpu:jax0.9.0-rev1"
    """Needs `python3` with JAX for TPUs."""
    gpu_image: Image = "nvidia/cuda:12.8.0-runtime-ubuntu24.04"
    """Runs the `nvidia-smi` that GKE mounts into it. For an NCCL plug-in it needs `bash`, and for TCPXO `nsenter`."""
    fio_image: Image = "debian:12.11-slim"
    """Needs `sh`, and either fio or apt with internet access to install it."""
    empty_pools: Annotated[Literal["skip", "wake"], CHOICE] = "skip"
    """Whether a check starts the nodes of an autoscaled or flex-start pool that has none."""
    performance: Annotated[Performance, BeforeValidator(_switch, Performance | bool)] = Field(
        default_factory=Performance
    )
    """How fast each host and slice must be, or `false` to measure nothing."""
