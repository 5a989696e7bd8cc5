"""What a pod needs in order to use its node's extra NICs: interfaces or DRA claims, and the NCCL plug-in."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import resources

from hightide.resources.fields import at, merged, present
from hightide.resources.mirror import image_of, mirrored_image
from hightide.resources.nccl_plugins import (
    APERTURES,
    GIB_FOLDER,
    HOST_FOLDER,
    LIBRARIES,
    PLUGINS,
    TCPX_SOCKETS,
    Plugin,
    is_elastic,
    plugin_for,
    users_dra_driver,
)
from hightide.spec.config import Config
from hightide.spec.pool import Pool
from hightide.spec.values import Json

INTERFACES = "networking.gke.io/interfaces"
RDMA_CLASS, NETDEV_CLASS = "mrdma.google.com", "netdev.google.com"
SHARED_MEMORY = "/dev/shm"
_DEFAULT_INTERFACE = "networking.gke.io/default-interface"
_AUTOMATIC_TPU_NICS = {"ct6e-standard-1t": 1, "ct6e-standard-4t": 2, "ct6e-standard-8t": 4, "tpu7x-standard-4t": 2}
_LIBTPU, _MEGASCALE_FLAG = "LIBTPU_INIT_ARGS", "--megascale_grpc_interface_prefixes"
_NVIDIA, _SETTINGS = "/usr/local/nvidia", "/etc/hightide-nccl"
_NIC_CLAIM, _NVLINK_CLAIM = "nics", "compute-domain-channel"
# By the path in a container: the volume's name, and what it holds.
_VOLUMES: dict[str, Json] = {
    _NVIDIA: {"name": "hightide-nvidia", "hostPath": {"path": f"{HOST_FOLDER}/nvidia"}},
    GIB_FOLDER: {"name": "hightide-gib", "hostPath": {"path": f"{HOST_FOLDER}/gib"}},
    APERTURES: {"name": "hightide-apertures", "hostPath": {"path": APERTURES}},
    "/hostsysfs": {"name": "hightide-sys", "hostPath": {"path": "/sys"}},
    "/hostprocsysfs": {"name": "hightide-proc-sys", "hostPath": {"path": "/proc/sys"}},
    TCPX_SOCKETS: {"name": "hightide-tcpx", "emptyDir": {}},
    _SETTINGS: {"name": "hightide-nccl", "emptyDir": {}},
    SHARED_MEMORY: {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
}
_PLUGIN_MOUNTS = {"tcpx": [TCPX_SOCKETS], "tcpxo": [APERTURES], "gib": [GIB_FOLDER, _SETTINGS]}


@dataclass(frozen=True)
class FastNetwork:
    """How a pool's pods get its extra NICs: by naming `Network` objects, or by claiming a class of devices."""

    nics: int
    interfaces: dict[str, str] = field(default_factory=dict)
    """The `Network` object of each interface in the pod."""
    device_class: str | None = None
    plugin: Plugin | None = None
    has_compute_domain: bool = False
    """Whether pods also claim NVLink between nodes."""

    @property
    def has_claims(self) -> bool:
        return bool(self.device_class or self.has_compute_domain)


def fast_network_of(config: Config, pool: Pool) -> FastNetwork | None:
    """Return None for a pool that has no extra NICs, or not those that its GPUs' plug-in drives."""
    if not config.fast_network or pool.divides_gpus or not (pool.machine.tpu or pool.machine_type in PLUGINS):
        return None
    plugin = None if pool.machine.tpu else plugin_for(config, pool)
    is_rdma = plugin is not None and plugin.family == "gib"
    nics = [nic for nic in config.nics_of(pool) if nic.source.is_rdma == is_rdma][: plugin.nics if plugin else None]
    automatic = plugin.nics if plugin else _AUTOMATIC_TPU_NICS.get(pool.machine_type, 0)
    count = automatic if pool.networks == "auto" else len(nics)
    if count < (plugin.nics if plugin else 1):
        return None
    driver = users_dra_driver(config)
    has_domain = pool.machine.family == "a4x" and is_elastic(driver.version if driver else None)
    if pool.claims_nics:
        return FastNetwork(count, {}, RDMA_CLASS if is_rdma else NETDEV_CLASS, plugin, has_domain)
    if not all(nic.source.pod_networks for nic in nics):
        return None
    # On a node with RDMA, eth1 is the second gVNIC, which stays with the node.
    interfaces = {f"eth{number}": nic.kubernetes_name for number, nic in enumerate(nics, 2 if is_rdma else 1)}
    return FastNetwork(count, interfaces, None, plugin, has_domain)


def plugin_of(config: Config, pool: Pool) -> Plugin | None:
    """Return the NCCL plug-in that the pool's pods get, if any."""
    network = fast_network_of(config, pool)
    return network.plugin if network else None


def pods_have_claims(config: Config) -> bool:
    return any(network.has_claims for pool in config.pools if (network := fast_network_of(config, pool)))


def claim_template_name(config: Config, device_class: str) -> str:
    return config.scoped(f"hightide-{device_class.partition('.')[0]}")


def compute_domain_name(config: Config, pool: Pool) -> str:
    """Return the name of the pool's ComputeDomain, and of the claim template that NVIDIA's driver makes for it."""
    return config.scoped(f"hightide-nvlink-{pool.name}")


def with_fast_network(config: Config, pool: Pool, template: Json, across_slices: bool = False) -> Json:
    """Add what a pod lacks in order to use the pool's extra NICs. What the pod sets itself stays as it is.

    A NIC serves one pod at a time, so only a pod whose first container takes all of a node's accelerators gets any.
    """
    network, spec = fast_network_of(config, pool), template["spec"]
    if network is None or not (_is_well_formed(spec) and _takes_the_node(pool, spec["containers"][0])):
        return template
    own_claims = {_claimed_by(config, claim) for claim in at(spec, "resourceClaims", [])}
    has_nics = spec.get("hostNetwork") or INTERFACES in at(template, "metadata.annotations", {})
    if not (has_nics or (network.device_class and own_claims & {_NIC_CLAIM, None})):
        template = _with_nics(config, network, template)
        if pool.machine.tpu and across_slices:
            template = _with_megascale_interfaces(network, template)
    if pool.machine.family == "a4x" and not own_claims & {_NVLINK_CLAIM, None}:
        template = _with_nvlink(config, pool, network, template)
    return _with_plugin(config, network.plugin, template) if network.plugin else template


def _is_well_formed(spec: Json) -> bool:
    """A job's `extra` can hold anything. What is no pod's spec is left for Kubernetes to refuse, with its own words."""

    def are_named(holder: Json, *paths: str) -> bool:
        lists = [at(holder, path, []) for path in paths]
        entries = [entry for one in lists for entry in (one if isinstance(one, list) else [None])]
        return all(isinstance(at(entry, "name"), str) for entry in entries)

    if not (spec.get("containers") and are_named(spec, "containers", "initContainers", "volumes", "resourceClaims")):
        return False
    main = spec["containers"][0]
    has_mappings = all(isinstance(at(main, path, {}), dict) for path in ("resources.limits", "securityContext"))
    return has_mappings and are_named(main, "env", "volumeMounts", "resources.claims")


def _takes_the_node(pool: Pool, container: Json) -> bool:
    return str(at(container, "resources.limits", {}).get(pool.resource)) == str(pool.allocatable_per_node)


def has_fast_network(template: Json) -> bool:
    return INTERFACES in at(template, "metadata.annotations", {}) or bool(at(template, "spec.resourceClaims"))


def as_written(variable: Json, written: str) -> str:
    """Return a running pod's value of a variable, without the flag that was added to what the user had `written`."""
    value = str(variable.get("value", ""))
    is_added = variable["name"] == _LIBTPU and _MEGASCALE_FLAG not in written
    return value.partition(f" {_MEGASCALE_FLAG}=")[0] if is_added else value


def _claimed_by(config: Config, claim: Json) -> str | None:
    """Say what a pod's own claim is for. None if `install` does not tell, in which case it may be for anything."""
    name = claim.get("resourceClaimTemplateName") or claim.get("resourceClaimName")
    for body in (body for step in config.install for body in step.objects):
        if body["kind"] == "ComputeDomain" and at(body, "spec.channel.resourceClaimTemplate.name") == name:
            return _NVLINK_CLAIM
        if body["kind"].startswith("ResourceClaim") and body["metadata"]["name"] == name:
            return _NIC_CLAIM if any(one in str(body) for one in (RDMA_CLASS, NETDEV_CLASS)) else "other"
    return None


def _with_nics(config: Config, network: FastNetwork, template: Json) -> Json:
    if network.device_class:
        return _with_claim(template, _NIC_CLAIM, claim_template_name(config, network.device_class))
    named = {"eth0": "default", **network.interfaces}
    interfaces = [{"interfaceName": interface, "network": name} for interface, name in named.items()]
    return _annotated(template, {_DEFAULT_INTERFACE: "eth0", INTERFACES: json.dumps(interfaces, separators=(",", ":"))})


def _with_nvlink(config: Config, pool: Pool, network: FastNetwork, template: Json) -> Json:
    if network.has_compute_domain:
        return _with_claim(template, _NVLINK_CLAIM, compute_domain_name(config, pool))
    # Outside a ComputeDomain, NCCL would fail on NVLink between nodes rather than use RDMA.
    return _filled(template, {"env": _env({"NCCL_MNNVL_ENABLE": "0"})})


def _with_claim(template: Json, name: str, claim_template: str) -> Json:
    spec = template["spec"]
    main = spec["containers"][0]
    if any(claim.get("name") == name for claim in at(spec, "resourceClaims", [])):
        name = f"hightide-{name}"
    used = {"name": main["name"], "resources": {"claims": [*at(main, "resources.claims", []), {"name": name}]}}
    claims = [*at(spec, "resourceClaims", []), {"name": name, "resourceClaimTemplateName": claim_template}]
    return dict(merged(template, {"spec": {"containers": [used], "resourceClaims": claims}}))


def _with_megascale_interfaces(network: FastNetwork, template: Json) -> Json:
    """Tell libtpu which interfaces to use between slices. The variable holds many flags, so ours joins the pod's."""
    main = template["spec"]["containers"][0]
    own: Json = next((one for one in at(main, "env", []) if one["name"] == _LIBTPU), {})
    if "valueFrom" in own or _MEGASCALE_FLAG in str(own.get("value")):
        return template
    interfaces = ",".join(f"eth{number}" for number in range(1, network.nics + 1))
    variable = {"name": _LIBTPU, "value": f"{at(own, 'value', '')} {_MEGASCALE_FLAG}={interfaces},lo".lstrip()}
    return dict(merged(template, {"spec": {"containers": [{"name": main["name"], "env": [variable]}]}}))


def _with_plugin(config: Config, plugin: Plugin, template: Json) -> Json:
    paths, variables = [_NVIDIA, SHARED_MEMORY], dict(plugin.variables)
    if plugin.installer_image:
        paths += _PLUGIN_MOUNTS[plugin.family]
        variables |= {"NCCL_CONF_FILE": f"{_SETTINGS}/nccl.conf"} if _SETTINGS in paths else {}
    main: Json = {"env": _env(variables), "volumeMounts": _mounts(*paths)}
    if plugin.family == "tcpx" or not plugin.installer_image:
        main["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    template = _filled(template, main)
    helpers = list(_init_containers(config, plugin, template["spec"]))
    if any(one["name"] == _daemon_name(plugin) for one in helpers):
        template = _annotated(template, {f"devices.gke.io/container.{_daemon_name(plugin)}": _daemon_devices(plugin)})
    spec = template["spec"]
    used = {mount["name"] for one in [spec["containers"][0], *helpers] for mount in one["volumeMounts"]}
    used -= {volume["name"] for volume in at(spec, "volumes", [])}
    volumes = [*at(spec, "volumes", []), *(volume for volume in _VOLUMES.values() if volume["name"] in used)]
    first = merged(helpers, at(spec, "initContainers", []))
    return template | {"spec": spec | present(volumes=volumes, initContainers=first)}


def _init_containers(config: Config, plugin: Plugin, spec: Json) -> Iterator[Json]:
    """The daemon is a native sidecar, so that it starts before the job and does not keep the pod from ending."""
    if plugin.installer_image:
        yield {
            "name": "nccl-plugin",
            # The device count has pulled this image to the node.
            "image": image_of(config, config.checks, "gpu_image"),
            "command": ["/bin/bash", "-c", shell_script("await_plugin.sh")],
            "securityContext": {"runAsUser": 65534},
            "volumeMounts": _mounts(_NVIDIA, *(_PLUGIN_MOUNTS["gib"] if plugin.family == "gib" else [])),
        }
    if plugin.daemon_image and not _has_own_daemon(plugin, spec):
        yield {
            "name": _daemon_name(plugin),
            "image": mirrored_image(config.mirror, plugin.daemon_image),
            "restartPolicy": "Always",
            **(_tcpx_daemon() if plugin.family == "tcpx" else _tcpxo_daemon()),
        }


def _daemon_name(plugin: Plugin) -> str:
    return f"{plugin.family}-daemon"


def _has_own_daemon(plugin: Plugin, spec: Json) -> bool:
    """An init container with the daemon's name and no command only adjusts ours, such as its image."""
    name, first = _daemon_name(plugin), at(spec, "initContainers", [])
    adjustments = [one for one in first if one.get("name") == name and not one.keys() & {"command", "args"}]
    others = [one for one in [*first, *spec["containers"][1:]] if one not in adjustments]
    return any(one.get("name") == name or "tcpgpudmarxd" in str(one.get("image")) for one in others)


def _tcpx_daemon() -> Json:
    options = ["--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd", "--uds_path", TCPX_SOCKETS]
    return {
        "command": ["/tcpgpudmarxd/build/app/tcpgpudmarxd", *options, "--setup_param", '"--verbose 128 2 0 "'],
        "env": _env({"LD_LIBRARY_PATH": LIBRARIES}),
        "securityContext": _as_root("NET_ADMIN"),
        "volumeMounts": _mounts(_NVIDIA, TCPX_SOCKETS, "/hostsysfs", "/hostprocsysfs"),
    }


def _tcpxo_daemon() -> Json:
    program, ready = "/fts/entrypoint_rxdm_container.sh", "/run/health-check"
    # As PID 1 a shell ignores SIGTERM, and a finished pod would keep its GPUs for its whole grace period.
    script = f"chmod 755 {program}; trap 'kill $!; sleep 2; exit' TERM; {program} --num_hops=2 --num_nics=8 & wait $!"
    return {
        "command": ["/bin/sh", "-c", script],
        "env": _env({"LD_LIBRARY_PATH": LIBRARIES, "HEALTH_CHECK_LOG_FILE": ready}),
        "startupProbe": {"exec": {"command": ["cat", ready]}, "periodSeconds": 5, "failureThreshold": 24},
        "securityContext": _as_root("NET_ADMIN", "NET_BIND_SERVICE"),
        "volumeMounts": _mounts(_NVIDIA, "/hostsysfs", "/hostprocsysfs"),
    }


def _daemon_devices(plugin: Plugin) -> str:
    """The job holds all the GPUs, so the daemon sees them only through the device injector."""
    devices = [*(f"nvidia{number}" for number in range(8)), "nvidiactl", "nvidia-uvm"]
    devices += ["dmabuf_import_helper"] * (plugin.family == "tcpxo")
    return "".join(f"- path: /dev/{device}\n" for device in devices)


def _as_root(*capabilities: str) -> Json:
    return {"runAsUser": 0, "runAsNonRoot": False, "capabilities": {"add": list(capabilities)}}


def _env(variables: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in variables.items()]


def _mounts(*paths: str) -> list[Json]:
    return [{"name": _VOLUMES[path]["name"], "mountPath": path} for path in paths]


def _annotated(template: Json, annotations: Json) -> Json:
    return dict(merged({"metadata": {"annotations": annotations}}, template))


def _filled(template: Json, additions: Json) -> Json:
    """Add to the first container. Our variables come first, so that its own can use them as `$(NAME)`."""
    main, *others = template["spec"]["containers"]
    names = {variable["name"] for variable in at(main, "env", [])}
    paths = {str(mount.get("mountPath")).rstrip("/") for mount in at(main, "volumeMounts", [])}
    env = [variable for variable in additions.get("env", []) if variable["name"] not in names]
    mounts = [mount for mount in additions.get("volumeMounts", []) if mount["mountPath"] not in paths]
    lists = present(env=env + at(main, "env", []), volumeMounts=at(main, "volumeMounts", []) + mounts)
    security = present(securityContext=additions.get("securityContext", {}) | at(main, "securityContext", {}))
    return template | {"spec": template["spec"] | {"containers": [main | lists | security, *others]}}


@cache
def shell_script(file: str) -> str:
    """Return a script of this package as a container's command holds it."""
    lines = resources.files(__package__).joinpath(file).read_text().splitlines()
    script = "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))
    # The kubelet expands $(NAME) in a command, and reads $$ as $.
    return script.replace("$", "$$")
