"""Operators installed with Helm."""

import math
import re
from collections.abc import Sequence

from hightide.resources.base import Resource
from hightide.resources.fast_network import pods_have_claims
from hightide.resources.fields import at, merged
from hightide.resources.helm_release import HelmRelease
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.resources.mirror import mirrored_chart, with_value
from hightide.resources.pods import tolerations
from hightide.resources.shared_operator import SharedOperator
from hightide.spec.addons import AddonChart, Chart
from hightide.spec.config import Config
from hightide.spec.operators import NAMESPACES, Limits, is_before, kueue_api, limits_of, wanted_operators
from hightide.spec.values import Json

_PROBE_POD = {"restartPolicy": "Never", "containers": [{"name": "probe", "image": "probe"}]}
_PROBE_JOB = {"name": "probe", "template": {"spec": {"template": {"spec": _PROBE_POD}}}}

CHARTS: dict[AddonChart, Chart] = {
    "cert-manager": Chart(
        chart="oci://quay.io/jetstack/charts/cert-manager",
        version="v1.21.1",
        values={"crds": {"enabled": True}, "global": {"leaderElection": {"namespace": "cert-manager"}}},
    ),
    "kuberay-operator": Chart(
        chart="kuberay-operator", repo="https://ray-project.github.io/kuberay-helm/", version="1.7.0"
    ),
    "kuberay-tpu-webhook": Chart(
        chart="oci://us-docker.pkg.dev/ai-on-gke/kuberay-tpu-webhook-helm/kuberay-tpu-webhook", version="0.3.1"
    ),
    "jobset": Chart(chart="oci://registry.k8s.io/jobset/charts/jobset", version="0.12.0"),
    "kueue": Chart(chart="oci://registry.k8s.io/kueue/charts/kueue", version="0.19.2"),
}
# Where each chart takes these. The TPU webhook's chart has none of them, and JobSet's no priority class.
_RESOURCES_AT = {
    "kuberay-operator": "resources",
    "jobset": "controller.resources",
    "kueue": "controllerManager.manager.resources",
}
_TOLERATIONS_AT = {
    "cert-manager": ("tolerations", "webhook.tolerations", "cainjector.tolerations", "startupapicheck.tolerations"),
    "kuberay-operator": ("tolerations",),
    "jobset": ("controller.tolerations",),
    "kueue": ("controllerManager.tolerations",),
}
_PRIORITY_AT = {
    "cert-manager": "global.priorityClassName",
    "kuberay-operator": "priorityClassName",
    "kueue": "controllerManager.manager.priorityClassName",
}
# With this gate on, the webhook's default image (1.3.1) leaves multi-host workers Pending for ever.
INDEXING_OFF = {"name": "RayMultiHostIndexing", "enabled": False}
# An older operator exits when it is given the gate.
INDEXING_FROM = (1, 5)
# From this version Kueue never admits a job whose DRA claims have no quota. Its chips' quota is all that we need.
KUEUE_COUNTS_CLAIMS_FROM = (0, 18)
KUEUE_IGNORES_CLAIMS = [
    {"name": gate, "enabled": False}
    for gate in (
        "KueueDRAIntegration",
        "KueueDRAIntegrationExtendedResource",
        "KueueDRAIntegrationPartitionableDevices",
        "KueueDRARejectWorkloadsWhenDRADisabled",
    )
]
_PRIORITY_CLASS = "hightide-operators"
_QUANTITY = re.compile(r"(\d*\.?\d+)(m|[kMGT]|[KMGT]i)?")
_UNITS = {"m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def chart_of(config: Config, name: AddonChart) -> Chart:
    chart, given = mirrored_chart(config, name, CHARTS[name]), config.addons.charts.get(name, Chart())
    source = given if given.chart else chart
    values = merged(merged(chart.values, _values_for_cluster(config, name, given.values)), given.values)
    return Chart(
        chart=source.chart, repo=given.repo or source.repo, version=given.version or source.version, values=values
    )


def _values_for_cluster(config: Config, name: AddonChart, given: Json) -> Json:
    values: Json = {}
    if name == "kuberay-operator" and not is_before(config, name, INDEXING_FROM):
        values["featureGates"] = [INDEXING_OFF]
    if name == "kueue" and pods_have_claims(config) and not is_before(config, name, KUEUE_COUNTS_CLAIMS_FROM):
        values = with_value(values, "controllerManager.featureGates", KUEUE_IGNORES_CLAIMS)
    if limits := limits_of(config, name):
        values = with_value(values, _RESOURCES_AT[name], _resources(limits, at(given, _RESOURCES_AT[name])))
    if tolerated := tolerations(config.cluster.system_pool.as_pool()):
        for path in _TOLERATIONS_AT.get(name, ()):
            values = with_value(values, path, tolerated)
    return with_value(values, _PRIORITY_AT[name], _PRIORITY_CLASS) if _has_priority(config, name) else values


def _has_priority(config: Config, name: AddonChart) -> bool:
    """In an existing cluster, what comes first is for its owner to say."""
    return name in _PRIORITY_AT and not config.cluster.existing


def _resources(limits: Limits, given: object) -> Json:
    """Request a quarter of each limit, so that an upgrade's new pod fits beside the old one.

    Kubernetes refuses a request above its limit, so ours give way to the one that the user has set.
    """
    ours = {
        "cpu": (f"{limits.cpus * 250}m", str(limits.cpus)),
        "memory": (f"{limits.memory_gib * 256}Mi", f"{limits.memory_gib}Gi"),
    }
    resources: Json = {"requests": {}, "limits": {}}
    for key, (request, limit) in ours.items():
        resources["requests"][key] = min(request, at(given, f"limits.{key}", request), key=amount_of)
        resources["limits"][key] = max(limit, at(given, f"requests.{key}", limit), key=amount_of)
    return resources


def amount_of(quantity: object) -> float:
    """Return a Kubernetes quantity as a number, or NaN, which is neither more nor less than any."""
    found = _QUANTITY.fullmatch(str(quantity))
    return float(found[1]) * _UNITS.get(found[2], 1) if found else math.nan


def _probe(config: Config, name: AddonChart) -> Json | None:
    """Return an object whose dry run passes through the operator's webhook."""
    probe = "hightide-probe"
    return {
        "cert-manager": manifest("cert-manager.io/v1", "Issuer", probe, "default", spec={"selfSigned": {}}),
        "jobset": manifest(
            "jobset.x-k8s.io/v1alpha2", "JobSet", probe, "default", spec={"replicatedJobs": [_PROBE_JOB]}
        ),
        "kueue": manifest(kueue_api(config), "ResourceFlavor", probe),
    }.get(name)


def _priority_class(config: Config) -> KubernetesObject:
    """The highest priority outside the `system-*` classes, which GKE allows only under a ResourceQuota.

    It never preempts, as that could stop a user's pod.
    """
    fields: Json = {"value": 1_000_000_000, "preemptionPolicy": "Never"}
    return KubernetesObject.of(config, manifest("scheduling.k8s.io/v1", "PriorityClass", _PRIORITY_CLASS, **fields))


def _kind_of(config: Config) -> type[HelmRelease]:
    return SharedOperator if config.cluster.existing else HelmRelease


def operator_key(config: Config, name: AddonChart) -> str:
    return _kind_of(config)(name).key


def operators(config: Config, needs: Sequence[str]) -> list[Resource]:
    """One after another: while Kueue's webhook starts, it refuses every other install's pods."""
    names = wanted_operators(config)
    resources: list[Resource] = [_priority_class(config)] if any(_has_priority(config, one) for one in names) else []
    after = [*needs, *(one.key for one in resources)]
    for name in names:
        chart, probe = chart_of(config, name), _probe(config, name)
        resources.append(_kind_of(config).of(config, name, NAMESPACES[name], chart, *after, probe=probe))
        after = [resources[-1].key]
    return resources
