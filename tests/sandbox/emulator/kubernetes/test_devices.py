import pytest

from tests.sandbox.emulator.kubernetes.rig import CORE, JOBS, eventually, pod_spec, pool

SCRIPT = """
import json, os
import jax, numpy
if "JAX_NUM_PROCESSES" in os.environ:
    jax.distributed.initialize(
        num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
        process_id=int(os.environ["JAX_PROCESS_ID"]),
        cluster_detection_method="deactivate",
    )
mesh = jax.sharding.Mesh(numpy.array(jax.devices()), "all")
spread = jax.sharding.NamedSharding(mesh, jax.P("all"))
numbers = jax.make_array_from_callback((jax.device_count(),), spread, numpy.arange(jax.device_count()).__getitem__)
total = int(jax.jit(lambda x: x.sum(), out_shardings=jax.sharding.NamedSharding(mesh, jax.P()))(numbers))
print("HIGHTIDE_RESULT " + json.dumps({"devices": jax.device_count(), "host": jax.process_index(), "sum": total}))
"""


def count(rig, name, hosts=4, topology="2x2x4", service=True, **spec):
    rig.pool(pool(name, "tpu7x-standard-4t", topology), hosts)
    if service:
        headless(rig, name)
    spec = pod_spec(name, ["python3", "-c", SCRIPT], {"google.com/tpu": "4"}, **{"subdomain": name} | spec)
    rig.job(name, spec, "device-count", hosts, completionMode="Indexed")


def headless(rig, name):
    rig.create(
        f"{CORE}/services", {"metadata": {"name": name}, "spec": {"clusterIP": "None", "selector": {"job-name": name}}}
    )


def phases(rig, job):
    return sorted(pod["status"]["phase"] for pod in rig.pods(job))


def test_real_jax_misses_a_lost_chip_and_the_next_job_is_simulated(rig):
    rig.faults(real_pods=2, hosts=[{"pool": "real", "host": 1, "fault": "missing-chip"}])
    count(rig, "real", 2, "2x2x2")
    eventually(lambda: phases(rig, "real") == ["Running"] * 2)
    count(rig, "overflow", 2, "2x2x2")
    assert [result["simulated"] for result in rig.results("overflow", 2)] == [True, True]
    assert rig.results("real", 2) == [{"devices": 14, "host": host, "sum": 91} for host in (0, 1)]


def test_simulated_slice(rig):
    count(rig, "whole")
    common = {"platform": "cpu", "devices": 32, "local_devices": 8, "hosts": 4, "sum": 496, "simulated": True}
    assert rig.results("whole", 4) == [common | {"host": host} for host in range(4)]


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        ("missing-chip", [(30, 4, 435)] * 4),
        ("cpu-fallback", [(1, 1, 0)] + [(24, 3, 276)] * 3),
        ("wrong-sum", [(32, 4, 496)] * 3 + [(32, 4, 497)]),
    ],
)
def test_faults_change_the_answer(rig, fault, seen):
    rig.faults(hosts=[{"pool": fault, "host": 2, "fault": fault}])
    count(rig, fault)
    assert sorted((result["devices"], result["hosts"], result["sum"]) for result in rig.results(fault, 4)) == seen


def test_hosts_without_a_subdomain_count_alone(rig):
    count(rig, "apart", subdomain=None)
    assert {(result["devices"], result["hosts"]) for result in rig.results("apart", 4)} == {(8, 1)}


def test_a_pod_that_asks_for_no_chips_sees_none(rig):
    rig.pool(pool("modest", "ct6e-standard-4t"), 1)
    rig.job("modest", pod_spec("modest", tolerations=[{"operator": "Exists"}]), "device-count")
    assert rig.results("modest", 1)[0]["devices"] == 1


def test_nobody_answers_while_a_host_hangs(rig):
    rig.faults(hosts=[{"pool": "hung", "fault": "hang"}])
    count(rig, "hung")
    eventually(lambda: phases(rig, "hung") == ["Pending", "Running", "Running", "Running"])
    logs = sorted(rig.log(pod["metadata"]["name"]) for pod in rig.pods("hung"))
    assert logs[:3] == [""] * 3 and "waiting to start: ContainerCreating" in logs[3]
    rig.faults()
    assert rig.results("hung", 4)[0]["devices"] == 32


def test_hosts_need_their_headless_service(rig):
    count(rig, "nameless", service=False)
    eventually(lambda: any("DNS resolution" in rig.log(pod["metadata"]["name"]) for pod in rig.pods("nameless")))
    headless(rig, "nameless")
    assert rig.results("nameless", 4)[0]["hosts"] == 4


def test_a_crash_fails_the_job_and_frees_the_other_hosts(rig):
    rig.faults(hosts=[{"pool": "crashing", "fault": "crash"}])
    count(rig, "crashing")
    eventually(lambda: rig.get(f"{JOBS}/crashing")["status"].get("failed") and phases(rig, "crashing") == ["Failed"])
    assert "Unable to initialize backend" in rig.log(rig.pods("crashing")[0]["metadata"]["name"])


MIG = {"gpuPartitionSize": "3g.20gb"}
SHARED = {"gpuSharingConfig": {"gpuSharingStrategy": "TIME_SHARING", "maxSharedClientsPerGpu": "3"}}


def list_gpus(rig, name, options, asked):
    accelerator = {"acceleratorType": "nvidia-tesla-a100", "acceleratorCount": "2", **options}
    [node] = rig.pool(pool(name, "a2-highgpu-2g", config={"accelerators": [accelerator]}), 1)
    rig.pod(name, pod_spec(name, ["nvidia-smi", "-L"], {"nvidia.com/gpu": str(asked)}), "device-count")
    return int(node["status"]["allocatable"]["nvidia.com/gpu"])


@pytest.mark.parametrize(
    ("name", "options", "advertised", "asked", "lines"),
    [
        ("gpu-plain", {}, 2, 2, "GPU GPU"),
        ("gpu-lost", {}, 2, 2, "GPU"),
        ("gpu-mig", MIG, 4, 3, "GPU MIG MIG GPU MIG"),
        ("gpu-both", MIG | SHARED, 12, 1, "GPU MIG"),
    ],
)
def test_nvidia_smi_lists_what_the_pod_was_allotted(rig, name, options, advertised, asked, lines):
    rig.faults(hosts=[{"pool": "gpu-lost", "fault": "missing-chip"}])
    assert list_gpus(rig, name, options, asked) == advertised
    assert rig.ended(name) == "Succeeded"
    *listed, result = rig.log(name).splitlines()
    assert [line.split()[0] for line in listed] == lines.split()
    assert result == 'HIGHTIDE_RESULT {"simulated": true}'


def test_a_time_shared_pod_may_ask_for_one_gpu_only(rig):
    list_gpus(rig, "gpu-greedy", SHARED, 2)
    assert rig.ended("gpu-greedy") == "Failed"
    assert "at most 1 nvidia.com/gpu" in rig.status("gpu-greedy")["message"]
