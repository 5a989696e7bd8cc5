"""What is installed and run in the cluster."""

from typing import Annotated, Literal

from pydantic import Field

from hightide.spec.model import Model, Rules
from hightide.spec.values import (
    CHOICE,
    Duration,
    Freeform,
    Image,
    LabelKey,
    LabelValue,
    Name,
    Positive,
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
    """JobSet."""
    cert_manager: bool = False
    """cert-manager, even where nothing else needs it."""
    charts: dict[AddonChart, Chart] = Field(default_factory=dict)
    """Another source, version or values for an add-on's chart."""


class Install(Chart):
    name: ShortName
    """The step's name, and the Helm release's."""
    namespace: Name | None = None
    """For the release, or for objects that name none; by default the configuration's."""
    objects: list[Freeform] = Field(default_factory=list)
    """Kubernetes objects."""
    file: Text | None = None
    """A YAML file of objects, relative to the configuration. It is read into `objects`."""
    url: Url | None = None
    """The address of a YAML file of objects, fetched when it is applied."""

    def broken_rules(self) -> Rules:
        if sum(map(bool, (self.chart, self.objects, self.file, self.url))) != 1:
            yield "name", "an entry needs exactly one of `chart`, `objects`, `file` and `url`"
        for index, item in enumerate(self.objects):
            if not is_kubernetes_object(item):
                yield ("objects", index), "an object needs `apiVersion`, `kind` and `metadata.name`"


def is_kubernetes_object(item: object) -> bool:
    match item:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": str()}}:
            return True
    return False


class RayCluster(Model):
    name: ShortName = "ray"
    """The RayCluster's name."""
    image: Image = "rayproject/ray:2.52.0-py311"
    """For the head and the workers."""
    pools: list[ShortName] | None = None
    """The pools that get a worker group; by default every TPU and GPU pool."""
    volumes: list[ShortName] | None = None
    """By default every shared volume."""


class Job(Model):
    name: ShortName
    """The prefix of the Kubernetes Job's name."""
    run: Annotated[Literal["check", "workload", "manual"], CHOICE] = "check"
    """`check` validates each slice; `workload` starts on each that passes; `manual` is only printed by `status`."""
    image: Image
    """The container image."""
    command: list[Text] = Field(default_factory=list)
    """The program and its arguments. No shell reads them."""
    pool: ShortName | None = None
    """The pool to run on, which sets selectors, tolerations and chip counts; by default any CPU node."""
    volumes: list[ShortName] | None = None
    """By default every shared volume."""
    env: dict[str, Text] = Field(default_factory=dict)
    """Environment variables."""
    pods: Positive | None = None
    """By default one per node of the slice."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels that its nodes must have, besides the pool's."""
    timeout: Duration = parse_duration("30m")
    """How long it may take as a check."""
    extra: Freeform = Field(default_factory=dict)
    """Further fields of the pod's spec, merged in. Lists of named entries are merged by name."""


class Checks(Model):
    timeout: Duration = parse_duration("20m")
    """How long a check may take, with image pulls and autoscaling."""
    unschedulable_after: Duration = parse_duration("2m")
    """How long a pod may stay unschedulable, unmountable or unpullable before its check fails."""
    jax_image: Image = "us-docker.pkg.dev/cloud-tpu-images/jax-ai-image/tpu:latest"
    """Needs `python3` with JAX for TPUs."""
    gpu_image: Image = "nvidia/cuda:12.8.0-runtime-ubuntu24.04"
    """Runs the `nvidia-smi` that GKE mounts into it."""
    fio_image: Image = "debian:12.11-slim"
    """Needs `sh`, and either fio or apt with internet access to install it."""
    empty_pools: Annotated[Literal["skip", "wake"], CHOICE] = "skip"
    """Whether a check starts the nodes of an autoscaled or flex-start pool that has none."""
