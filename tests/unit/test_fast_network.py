"""What pods get in order to use their nodes' extra NICs, and what the cluster gets for them."""

import json
import subprocess

import pytest

from hightide.checks.workloads import LiveJob
from hightide.planning.workloads import units_of
from hightide.resources.addons import chart_of
from hightide.resources.fast_network import INTERFACES, shell_script
from hightide.resources.fields import at
from hightide.resources.graph import GraphInputs, build_graph
from hightide.resources.kubernetes_object import manifest
from hightide.resources.network_software import as_provisioned, network_needs, network_software
from hightide.spec.loading import as_data
from hightide.spec.slices import Naming, slices
from tests.rig import bodies, config_of

GVNIC = {"name": "gvnic", "cidr": "172.16.0.0/18"}
ACCELERATORS = "https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators"
MEGASCALE = "--megascale_grpc_interface_prefixes"


def vpcs(count):
    return [{"name": "gpu", "count": count, "cidr": "172.16.0.0/12"}]


def rdma(count):
    return [GVNIC, {"name": "rdma", "kind": "rdma", "count": count, "cidr": "192.168.0.0/16"}]


MACHINES = {
    "high": ("a3-highgpu-8g", vpcs(4)),
    "mega": ("a3-megagpu-8g", vpcs(8)),
    "ultra": ("a3-ultragpu-8g", rdma(8)),
    "a4": ("a4-highgpu-8g", rdma(8)),
    "a4x": ("a4x-highgpu-4g", rdma(4)),
    "max": ("a4x-maxgpu-4g-metal", []),
    "v6e": ("ct6e-standard-4t", vpcs(2)),
}


def cluster(machine, auto=False, job=None, pool=None, **keys):
    machine_type, networks = MACHINES[machine]
    size = {"topology": "4x4", "count": 2} if machine == "v6e" else {"nodes": 2, "reservation": "block"}
    nics = "auto" if auto else [network["name"] for network in networks]
    pools = [{"name": "train", "machine_type": machine_type, "networks": nics, **size, **(pool or {})}]
    jobs = [{"name": "learn", "run": "workload", "pool": "train", "image": "a", "command": ["train"]} | (job or {})]
    return config_of(**{"pools": pools, "extra_networks": [] if auto else networks, "jobs": jobs} | keys)


def unit_of(config):
    return units_of(config, slices(config, Naming()))[0]


def launched(config):
    unit = unit_of(config)
    return LiveJob(unit.manifests(1, {slice_.name: "nodes" for slice_ in unit.slices[: unit.most]}, "", 0)[-1])


def pod_of(config):
    return launched(config).template


def interfaces(pod):
    text = at(pod, "metadata.annotations", {}).get(INTERFACES, "[]")
    return [(one["interfaceName"], one["network"]) for one in json.loads(text)]


def by_key(entries, key="name"):
    found = {entry[key]: entry for entry in entries or []}
    assert len(found) == len(entries or []), f"a {key} is there twice"
    return found


def main_of(pod):
    return pod["spec"]["containers"][0]


def variables(pod):
    return {name: one.get("value") for name, one in by_key(main_of(pod).get("env")).items()}


def claims(pod):
    declared = by_key(pod["spec"].get("resourceClaims"))
    assert by_key(at(main_of(pod), "resources.claims")).keys() == declared.keys()
    return [one["resourceClaimTemplateName"] for one in declared.values()]


def host_paths(pod, container):
    volumes = by_key(pod["spec"]["volumes"])
    mounts = by_key(container["volumeMounts"], "mountPath")
    return {path: at(volumes[mount["name"]], "hostPath.path") for path, mount in mounts.items()}


def software(config):
    return [one.name for one in network_software(config) if one.body.get("kind") != "ConfigMap"]


def as_extra(**container):
    return {"extra": {"containers": [{"name": "main", **container}]}}


def numbered(prefix, first_interface, first_network, count):
    return [("eth0", "default"), *((f"eth{first_interface + n}", f"{prefix}{first_network + n}") for n in range(count))]


@pytest.mark.parametrize("job", [{}, {"slices": "all"}])
@pytest.mark.parametrize(
    ("machine", "named", "sidecar", "variable"),
    [
        (
            "high",
            numbered("gvnic-", 1, 1, 4),
            "tcpx-daemon",
            ("NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "eth1,eth2,eth3,eth4"),
        ),
        ("mega", numbered("gvnic-", 1, 1, 8), "tcpxo-daemon", ("NCCL_FASTRAK_USE_LLCM", "1")),
        ("ultra", numbered("rdma-", 2, 0, 8), None, ("NCCL_NET", "gIB")),
        (
            "a4",
            numbered("rdma-", 2, 0, 8),
            None,
            ("NCCL_TUNER_CONFIG_PATH", "/usr/local/gib/configs/tuner_config_a4.txtpb"),
        ),
        ("a4x", numbered("rdma-", 2, 0, 4), None, ("NCCL_NET", "gIB")),
    ],
)
def test_a_gpu_job_names_its_networks_and_has_the_plug_in(machine, named, sidecar, variable, job):
    config = cluster(machine, job=job)
    pod, graph = pod_of(config), build_graph(config, GraphInputs())
    assert interfaces(pod) == named
    assert {f"kubernetes_object/Network/{network}" for _, network in named[1:]} <= graph.keys()
    assert set(network_needs(config, config.pools[0])) <= graph.keys()
    assert variables(pod).items() >= {variable, ("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")}
    assert host_paths(pod, main_of(pod)).items() >= {
        ("/usr/local/nvidia", "/home/kubernetes/bin/nvidia"),
        ("/dev/shm", None),
    }
    assert claims(pod) == ["hightide-nvlink-train"] * (machine == "a4x")
    # An ordinary second container would keep the Job from ever ending.
    assert len(pod["spec"]["containers"]) == 1
    policies = {name: one.get("restartPolicy") for name, one in by_key(pod["spec"]["initContainers"]).items()}
    assert policies == {"nccl-plugin": None} | ({sidecar: "Always"} if sidecar else {})
    assert all(host_paths(pod, one) for one in pod["spec"]["initContainers"])
    assert (f"devices.gke.io/container.{sidecar}" in pod["metadata"]["annotations"]) == bool(sidecar)


@pytest.mark.parametrize(
    ("machine", "claimed"),
    [
        ("mega", ["hightide-netdev"]),
        ("ultra", ["hightide-mrdma"]),
        ("a4x", ["hightide-mrdma", "hightide-nvlink-train"]),
        ("max", ["hightide-mrdma", "hightide-nvlink-train"]),
        ("v6e", ["hightide-netdev"]),
    ],
)
def test_with_automatic_networks_a_job_claims_the_nics_and_kueue_lets_it(machine, claimed):
    config = cluster(machine, auto=True, addons={"kueue": True})
    assert (claims(pod_of(config)), interfaces(pod_of(config))) == (claimed, [])
    assert set(claimed) <= {name.rpartition("/")[2] for name in software(config)}
    gates = at(chart_of(config, "kueue").values, "controllerManager.featureGates")
    assert {"name": "KueueDRARejectWorkloadsWhenDRADisabled", "enabled": False} in gates


def test_kueue_keeps_its_gates_without_claims_and_is_given_none_that_it_lacks():
    old = {"kueue": True, "charts": {"kueue": {"version": "0.17.1"}}}
    for config in cluster("ultra", addons={"kueue": True}), cluster("v6e", auto=True, addons=old):
        assert at(chart_of(config, "kueue").values, "controllerManager.featureGates") is None


@pytest.mark.parametrize(
    ("job", "flags"),
    [
        ({}, None),
        ({"slices": 1}, None),
        ({"slices": 2}, f"{MEGASCALE}=eth1,eth2,lo"),
        ({"slices": 2, "env": {"LIBTPU_INIT_ARGS": "--a=1"}}, f"--a=1 {MEGASCALE}=eth1,eth2,lo"),
        ({"slices": 2, "env": {"LIBTPU_INIT_ARGS": f"{MEGASCALE}=eth1"}}, f"{MEGASCALE}=eth1"),
        ({"slices": 2, "extra": {"hostNetwork": True}}, None),
    ],
)
def test_libtpu_is_told_the_interfaces_between_slices(job, flags):
    pod = pod_of(cluster("v6e", job=job))
    assert variables(pod).get("LIBTPU_INIT_ARGS") == flags
    assert interfaces(pod) == ([] if "extra" in job else numbered("gvnic-", 1, 1, 2))


@pytest.mark.parametrize(
    "config",
    [
        cluster("ultra", job={"fast_network": False}),
        cluster("ultra", fast_network=False),
        cluster("ultra", job=as_extra(resources={"limits": {"nvidia.com/gpu": 4}})),
        cluster("ultra", pool={"networks": ["gvnic"]}),
        cluster("ultra", pool={"gpu": {"partition": "7g.141gb"}}),
        cluster("mega", extra_networks=vpcs(4)),
        cluster("mega", extra_networks=[vpcs(8)[0] | {"pod_networks": False}]),
    ],
)
def test_no_network_for_a_job_that_opts_out_shares_its_node_or_lacks_the_nics(config):
    pod = pod_of(config)
    assert (interfaces(pod), claims(pod), variables(pod), pod["spec"].get("initContainers")) == ([], [], {}, None)


def test_what_the_user_wrote_wins_and_nothing_is_doubled():
    own = '[{"interfaceName": "eth0", "network": "default"}]'
    extra = {
        "containers": [
            {
                "name": "main",
                "env": [{"name": "NCCL_PROTO", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}],
                "volumeMounts": [{"name": "mine", "mountPath": "/usr/local/nvidia/"}],
            }
        ],
        "volumes": [{"name": "mine", "hostPath": {"path": "/elsewhere"}}],
        "initContainers": [{"name": "tcpxo-daemon", "image": "newer"}, {"name": "fetch", "image": "b"}],
    }
    env = {"LD_LIBRARY_PATH": "/mine:/usr/local/nvidia/lib64", "BOTH": "$(NCCL_LIB_DIR)"}
    pod = pod_of(cluster("mega", job={"env": env, "annotations": {INTERFACES: own}, "extra": extra}))
    assert pod["metadata"]["annotations"][INTERFACES] == own
    assert variables(pod).items() >= {*env.items(), ("NCCL_PROTO", None)}
    assert list(variables(pod)).index("NCCL_LIB_DIR") < list(variables(pod)).index("BOTH")
    assert [path for path in host_paths(pod, main_of(pod)) if "nvidia" in path] == ["/usr/local/nvidia/"]
    _, daemon, fetch = pod["spec"]["initContainers"]
    assert (daemon["image"], daemon["restartPolicy"], fetch["name"]) == ("newer", "Always", "fetch")

    sidecar = {"name": "rxdm", "image": "example.com/tcpgpudmarxd-dev:v1"}
    pod = pod_of(cluster("mega", job={"extra": {"containers": [sidecar]}}))
    assert list(by_key(pod["spec"]["initContainers"])) == ["nccl-plugin"]


def test_a_claim_of_the_users_takes_the_place_of_ours():
    request = {"name": "all", "exactly": {"deviceClassName": "mrdma.google.com"}}
    nics = manifest(
        "resource.k8s.io/v1", "ResourceClaimTemplate", "mine", spec={"spec": {"devices": {"requests": [request]}}}
    )
    job = as_extra(resources={"claims": [{"name": "own"}]})
    job["extra"]["resourceClaims"] = [{"name": "own", "resourceClaimTemplateName": "mine"}]
    known = cluster("a4x", auto=True, job=job, install=[{"name": "claims", "objects": [nics]}])
    assert claims(pod_of(known)) == ["mine", "hightide-nvlink-train"]
    assert claims(pod_of(cluster("a4x", auto=True, job=job))) == ["mine"]
    assert interfaces(pod_of(cluster("a4x", job=job))) == numbered("rdma-", 2, 0, 4)


@pytest.mark.parametrize("value", [None, 3, "text", [], [3], [{}], {"a": 1}])
def test_a_malformed_extra_is_left_for_kubernetes_to_refuse(value):
    of_pod = [{"extra": {key: value}} for key in ("initContainers", "volumes", "resourceClaims")]
    of_main = [as_extra(**{key: value}) for key in ("env", "volumeMounts", "resources", "securityContext")]
    for job in *of_pod, *of_main, as_extra(resources={"claims": value}), as_extra(resources={"limits": value}):
        assert main_of(pod_of(cluster("high", auto=True, job=job)))["image"] == "a"


def daemon_set(name, image, gpu):
    spec = {
        "nodeSelector": {"cloud.google.com/gke-accelerator": gpu},
        "initContainers": [{"name": "a", "image": image}],
    }
    return {"name": "mine", "objects": [manifest("apps/v1", "DaemonSet", name, spec={"template": {"spec": spec}})]}


def url(path, commit="main"):
    return {"name": "mine", "url": f"{ACCELERATORS}/{commit}/{path}.yaml"}


NCCL, INJECTOR = (f"DaemonSet/kube-system/hightide-{name}-train" for name in ("nccl", "device-injector"))
TCPXO_IMAGE = "example.com/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev"


@pytest.mark.parametrize(
    ("machine", "keys", "installed"),
    [
        ("ultra", {}, [NCCL]),
        ("high", {}, [NCCL, INJECTOR]),
        ("ultra", {"install": [url("gpudirect-rdma/nccl-rdma-installer")]}, []),
        ("ultra", {"install": [url("gpudirect-rdma/nccl-rdma-installer-a4x")]}, [NCCL]),
        ("ultra", {"install": [daemon_set("a", "example.com/nccl-plugin-gib:v1", "nvidia-h200-141gb")]}, []),
        ("ultra", {"install": [daemon_set("a", "example.com/nccl-plugin-gib:v1", "nvidia-b200")]}, [NCCL]),
        ("mega", {"install": [url("gpudirect-tcpxo/nccl-tcpxo-installer")]}, [INJECTOR]),
        ("high", {"install": [url("gpudirect-tcpxo/nccl-tcpxo-installer")]}, [NCCL, INJECTOR]),
        ("high", {"install": [url("gpudirect-tcpx/nccl-config")]}, [NCCL, INJECTOR]),
        ("high", {"install": [url("nri_device_injector/nri-device-injector")]}, [NCCL]),
        ("ultra", {"addons": {"nccl_plugin": False}}, []),
        ("ultra", {"fast_network": False}, []),
        ("ultra", {"cluster": {"name": "main", "existing": True}}, []),
    ],
)
def test_only_what_is_missing_is_installed(machine, keys, installed):
    assert software(cluster(machine, **keys)) == installed


@pytest.mark.parametrize(
    ("install", "daemon"),
    [
        ([], "v1.0.21"),
        ([url("gpudirect-tcpxo/nccl-tcpxo-installer", "a32cd5152c6ac430ed0651199484853baa14f2d0")], "v1.0.20"),
        ([daemon_set("a", f"{TCPXO_IMAGE}:v1.0.12", "nvidia-h100-mega-80gb")], "v1.0.18"),
    ],
)
def test_the_tcpxo_daemon_fits_the_installed_plug_in(install, daemon):
    assert pod_of(cluster("mega", install=install))["spec"]["initContainers"][1]["image"].endswith(f":{daemon}")


@pytest.mark.parametrize(("version", "has_domain"), [("v25.3.0", False), ("25.8.0", True), ("0.4.0", True)])
def test_a_driver_whose_domains_have_a_fixed_size_leaves_a4x_with_rdma(version, has_domain):
    driver = {"name": "dra", "chart": "nvidia-dra-driver-gpu", "repo": "https://example.com", "version": version}
    config = cluster("a4x", install=[driver])
    assert (bool(claims(pod_of(config))), "NCCL_MNNVL_ENABLE" not in variables(pod_of(config))) == (has_domain,) * 2
    assert software(config) == [NCCL, *["ComputeDomain/default/hightide-nvlink-train"] * has_domain]
    assert all("helm_release/dra" in one.needs for one in network_software(config)[2:])


@pytest.mark.parametrize("machine", ["high", "mega", "a4x"])
def test_every_image_and_chart_comes_from_the_mirror(machine):
    config = cluster(machine, mirror="example.com/m", job={"image": "example.com/m/a"})
    text = json.dumps([pod_of(config), [one.body for one in network_software(config)]])
    names = [
        part.partition('"')[0] for key in ("image", "repository", "chart") for part in text.split(f'"{key}": "')[1:]
    ]
    assert len(names) >= 6
    assert [name for name in names if not name.removeprefix("oci://").startswith("example.com/m/")] == []


def test_rays_workers_get_the_network_unless_they_opt_out():
    def worker(**ray):
        config = cluster("ultra", addons={"ray": "managed"}, ray_cluster=ray)
        return bodies(config, "kubernetes_object")["RayCluster/default/ray"]["spec"]["workerGroupSpecs"][0]["template"]

    assert (interfaces(worker()), variables(worker())["NCCL_NET"]) == (numbered("rdma-", 2, 0, 8), "gIB")
    assert interfaces(worker(fast_network=False)) == []


@pytest.mark.parametrize(("machine", "job"), [("mega", {}), ("v6e", {"slices": 2, "env": {"LIBTPU_INIT_ARGS": "--a"}})])
def test_a_job_is_not_edited_by_gaining_the_network(machine, job):
    config = cluster(machine, job=job)
    assert "fast_network" not in json.dumps(as_data(config))
    for live in launched(config), launched(config.model_copy(update={"fast_network": False})):
        assert unit_of(config).edits(live) == []
        # A Job of an earlier release has no digest of its settings, and is compared field by field.
        del live.body["metadata"]["annotations"]
        assert unit_of(config).edits(LiveJob(live.body)) == []
    assert unit_of(cluster(machine, job=job | {"fast_network": False})).edits(launched(config))


def test_pods_stay_as_they_were_until_a_run_has_created_what_they_need():
    config = cluster("v6e", auto=True)
    assert claims(pod_of(as_provisioned(config, ["cluster/test"]))) == []
    assert claims(pod_of(as_provisioned(config, build_graph(config, GraphInputs())))) == ["hightide-netdev"]
    without_installer = cluster("ultra", addons={"nccl_plugin": False})
    assert variables(pod_of(as_provisioned(without_installer, ["cluster/test"]))) == {}


@pytest.mark.parametrize("arrives", [True, False])
def test_a_pod_waits_for_the_plug_in_and_then_reads_its_settings(tmp_path, arrives):
    (tmp_path / "gib/scripts").mkdir(parents=True)
    (tmp_path / "nvidia/lib64").mkdir(parents=True)
    install = (
        f"cd {tmp_path}; touch nvidia/lib64/libnccl-net.so; echo export NCCL_IB_TC=52 >gib/scripts/set_nccl_env.sh"
    )
    script = shell_script("await_plugin.sh").replace("$$", "$")
    script = script.replace("/usr/local", str(tmp_path)).replace("/etc/hightide-nccl", str(tmp_path))
    sleep = f"sleep() {{ {install if arrives else ':'}; }}"
    said = subprocess.run(["bash", "-c", f"{sleep}\n{script}"], capture_output=True, text=True, check=True).stdout
    assert ("starts without it" in said) != arrives
    assert [file.read_text() for file in tmp_path.glob("nccl.conf")] == ["NCCL_IB_TC=52\n"] * arrives
