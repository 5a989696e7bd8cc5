"""What the cluster needs before a pod can use its node's extra NICs: installers, claim templates and ComputeDomains."""

from collections.abc import Collection, Iterator

from hightide.resources.addons import operator_key
from hightide.resources.base import Resource
from hightide.resources.fast_network import (
    claim_template_name,
    compute_domain_name,
    fast_network_of,
    shell_script,
)
from hightide.resources.helm_release import HelmRelease
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.resources.losses import DISPOSABLE_KEY
from hightide.resources.mirror import image_of, mirrored_image
from hightide.resources.nccl_plugins import (
    ACCELERATOR_LABEL,
    DRA_DRIVER,
    HOST_FOLDER,
    Plugin,
    is_under_install,
    users_dra_driver,
)
from hightide.resources.node_request import POOL_LABEL
from hightide.spec.addons import Chart
from hightide.spec.config import Config
from hightide.spec.operators import wanted_operators
from hightide.spec.pool import Pool
from hightide.spec.values import Json

COMPUTE_DOMAIN_API = "resource.nvidia.com/v1beta1"
DRA_DRIVER_IMAGE = "nvcr.io/nvidia/k8s-dra-driver-gpu"
_DRA_REPOSITORY, _DRA_VERSION = "helm.ngc.nvidia.com/nvidia", "25.8.1"
_PAUSE_IMAGE = "gke.gcr.io/pause:3.8"
_INJECTOR_IMAGE = (
    "gcr.io/gke-release/nri-device-injector@sha256:6e79483d52abdc28454bf186320b10a56b0f117a10e8d65d5c74dbb821a76970"
)
_NO_LOSS = {DISPOSABLE_KEY: "true"}
_PRIVILEGED = {"securityContext": {"privileged": True}, "resources": {"requests": {"cpu": "150m"}}}


def network_software(config: Config) -> list[Resource]:
    return list({one.key: one for pool in config.pools for one in _for_pool(config, pool)}.values())


def network_needs(config: Config, pool: Pool) -> list[str]:
    """Return the keys of the resources that must be there before a pod with the pool's fast network can start."""
    network = fast_network_of(config, pool)
    objects = [KubernetesObject(f"Network/{name}").key for name in (network.interfaces.values() if network else ())]
    return [*objects, *(one.key for one in _for_pool(config, pool))]


def as_provisioned(config: Config, created: Collection[str]) -> Config:
    """Turn the fast network off if the record shows that no run has yet `created` what its pods need.

    That is so after an upgrade of hightide. Until the next `up` or opening, jobs restart and checks run as before.
    """
    keys = [one.key for one in network_software(config)]
    is_missing = created and keys and not any(key in created for key in keys)
    return config.model_copy(update={"fast_network": False}) if is_missing else config


def installs_plugins(config: Config) -> bool:
    """In an existing cluster, what runs on the nodes with privileges is for its owner to say."""
    return not config.cluster.existing if config.addons.nccl_plugin is None else config.addons.nccl_plugin


def _for_pool(config: Config, pool: Pool) -> Iterator[Resource]:
    if (network := fast_network_of(config, pool)) is None:
        return
    if network.device_class:
        yield _claim_template(config, network.device_class)
    if plugin := network.plugin:
        yield _variables(config, pool, plugin)
    if plugin and plugin.installer_image and installs_plugins(config):
        if not is_under_install(config, plugin.family, pool):
            yield _daemon_set(config, pool, "nccl", _installer(config, plugin, plugin.installer_image))
        if plugin.daemon_image and not is_under_install(config, "injector", pool):
            yield _daemon_set(config, pool, "device-injector", _injector(config))
    if network.has_compute_domain:
        users = users_dra_driver(config)
        driver = _dra_driver(config) if installs_plugins(config) and not users else []
        yield from driver
        yield _compute_domain(config, pool, HelmRelease(users.name if users else DRA_DRIVER).key)


def _claim_template(config: Config, device_class: str) -> Resource:
    request = {"name": "nics", "exactly": {"deviceClassName": device_class, "allocationMode": "All"}}
    name, spec = claim_template_name(config, device_class), {"spec": {"devices": {"requests": [request]}}}
    return KubernetesObject.of(
        config, manifest("resource.k8s.io/v1", "ResourceClaimTemplate", name, config.namespace, spec=spec)
    )


def _variables(config: Config, pool: Pool, plugin: Plugin) -> Resource:
    """For pods that users write themselves. It also shows `as_provisioned` that a run has dealt with the plug-in."""
    name, data = config.scoped(f"hightide-nccl-{pool.name}"), dict(plugin.variables)
    return KubernetesObject.of(config, manifest("v1", "ConfigMap", name, config.namespace, data=data))


def _compute_domain(config: Config, pool: Pool, driver: str) -> Resource:
    """With no number of nodes, a node joins it when a pod there claims its channel, so one serves every job."""
    name = compute_domain_name(config, pool)
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}}
    return KubernetesObject.of(
        config, manifest(COMPUTE_DOMAIN_API, "ComputeDomain", name, config.namespace, spec=spec), driver
    )


def _daemon_set(config: Config, pool: Pool, purpose: str, pod: Json) -> Resource:
    name = config.scoped(f"hightide-{purpose}-{pool.name}")
    labels = {"app.kubernetes.io/name": name}
    placement = {
        "nodeSelector": {POOL_LABEL: config.scoped(pool.name)},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "hostPID": True,
    }
    template = {"metadata": {"labels": labels, "annotations": _NO_LOSS}, "spec": placement | pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return KubernetesObject.of(config, manifest("apps/v1", "DaemonSet", name, "kube-system", spec=spec))


def _host_paths(**paths: str) -> tuple[list[Json], list[Json]]:
    """Return volumes of the node's folders, and mounts of them at the same paths."""
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    return volumes, [{"name": name, "mountPath": path} for name, path in paths.items()]


def _installer(config: Config, plugin: Plugin, image: str) -> Json:
    """Google's image unpacks the plug-in under /var/lib. From there it goes beside the GPU driver's libraries."""
    volumes, mounts = _host_paths(bin=HOST_FOLDER)
    unpacked, libraries = f"/var/lib/{plugin.family}", f"{HOST_FOLDER}/nvidia/lib64"
    # Writing into a library that a running job has loaded would crash the job.
    copy = "cp -r --remove-destination"
    steps = [
        "chmod 755 /scripts/container_entry.sh",
        "/scripts/container_entry.sh install" + " --install-nccl" * (plugin.family != "gib"),
        *[f"mkdir -p {HOST_FOLDER}/gib", f"{copy} {unpacked}/. {HOST_FOLDER}/gib"] * (plugin.family == "gib"),
        f"mkdir -p {libraries}",
        f"{copy} {unpacked}/lib64/. {libraries}",
    ]
    install = {
        "name": "install",
        "image": mirrored_image(config.mirror, image),
        "command": ["/bin/sh", "-exc", "\n".join(steps)],
        "volumeMounts": mounts,
        **_PRIVILEGED,
    }
    prepare = {
        "name": "prepare-node",
        "image": image_of(config, config.checks, "gpu_image"),
        "command": ["nsenter", "--all", "--target=1", "--", "sh", "-ec", shell_script("prepare_tcpxo.sh")],
        **_PRIVILEGED,
    }
    return {
        "initContainers": [prepare, install] if plugin.family == "tcpxo" else [install],
        "containers": [{"name": "pause", "image": mirrored_image(config.mirror, _PAUSE_IMAGE)}],
        "volumes": volumes,
    }


def _injector(config: Config) -> Json:
    volumes, mounts = _host_paths(dev="/dev", nri="/var/run/nri")
    container = {"name": "injector", "image": mirrored_image(config.mirror, _INJECTOR_IMAGE), "volumeMounts": mounts}
    return {"containers": [container | _PRIVILEGED], "volumes": volumes}


def _on_nodes(**accelerator: object) -> Json:
    terms = [{"matchExpressions": [{"key": ACCELERATOR_LABEL, **accelerator}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _dra_driver(config: Config) -> list[Resource]:
    namespace = KubernetesObject.of(config, manifest("v1", "Namespace", DRA_DRIVER))
    # GKE admits pods of a critical priority only where a quota covers them.
    classes = ["system-node-critical", "system-cluster-critical"]
    critical = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]}
    spec = {"hard": {"pods": "30k"}, "scopeSelector": critical}
    quota = KubernetesObject.of(config, manifest("v1", "ResourceQuota", "critical-pods", DRA_DRIVER, spec=spec))
    values = {
        "image": {"repository": mirrored_image(config.mirror, DRA_DRIVER_IMAGE)},
        "nvidiaDriverRoot": f"{HOST_FOLDER}/nvidia",
        # GKE's device plug-in goes on serving the GPUs themselves.
        "resources": {"gpus": {"enabled": False}},
        # By default the controller asks for a control-plane node, and GKE has none.
        "controller": {"affinity": _on_nodes(operator="DoesNotExist"), "podAnnotations": _NO_LOSS},
        "kubeletPlugin": {
            "affinity": _on_nodes(operator="In", values=["nvidia-gb200", "nvidia-gb300"]),
            "tolerations": [{"operator": "Exists"}],
            "podAnnotations": _NO_LOSS,
        },
    }
    chart = (
        Chart(chart=f"oci://{config.mirror}/{_DRA_REPOSITORY}/{DRA_DRIVER}", version=_DRA_VERSION, values=values)
        if config.mirror
        else Chart(chart=DRA_DRIVER, repo=f"https://{_DRA_REPOSITORY}", version=_DRA_VERSION, values=values)
    )
    # While Kueue's webhook starts, it refuses every other install's pods.
    first = [f"router/{config.network_name}", *(operator_key(config, name) for name in wanted_operators(config))]
    return [namespace, quota, HelmRelease.of(config, DRA_DRIVER, DRA_DRIVER, chart, quota.key, *first)]
