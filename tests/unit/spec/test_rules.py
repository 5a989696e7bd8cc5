"""Each broken rule is reported on the line of the key to blame, which `!` marks here."""

import pytest

from hightide.spec.document import parse_document
from hightide.spec.loading import Source, load, to_yaml
from hightide.spec.problems import InputError

BASE = {"name": "demo", "project": "example-project", "zone": "us-central1-c", "pools": []}
CPU, TPU, A100 = (f"name: p, machine_type: {name}" for name in ("n2-standard-8", "tpu7x-standard-4t", "a2-highgpu-1g"))
N1, SLICE = "name: p, machine_type: n1-standard-8", f"{TPU}, topology: 2x2x4"
SUB_BLOCK = "r/reservationBlocks/b/reservationSubBlocks/s"
NIC = "extra_networks: [{name: n, cidr: 192.168.0.0/24}]"
HOUR = "start: 2027-03-01T09:00Z, end: 2027-03-01T10:00Z"

POOLS = [
    ("name: p, machine_type!: tpu7x-standard-4", "did you mean `tpu7x-standard-4t`"),
    (f"{TPU}, topology!: 2x2x3", "not 2x2x3"),
    ("name: p, machine_type: ct6e-standard-8t, topology!: 4x4", "comes in 2x4"),
    (f"{CPU}, topology!: 2x2", "has no topology"),
    ("name: p, machine_type: a4x-highgpu-4g, nodes!: 19", "has 18 nodes"),
    (f"{SLICE}, nodes!: 3", "all of them or none"),
    (f"{SLICE}, autoscale!: {{max: 8}}", "all of them or none"),
    (f"{SLICE}, zones!: [us-central1-a, us-central1-b]", "one zone"),
    (f"{CPU}, autoscale!: {{min: 1}}", "is required"),
    (f"{CPU}, nodes: 5, autoscale!: {{max: 2}}", "outside `min` to `max`"),
    (f"{TPU}, placement!: compact", "placed by its `topology`"),
    (f"{TPU}, policy!: mine", "single-host"),
    (f"{A100}, gpu!: {{count: 2}}", "always has 1"),
    (f"{CPU}, gpu!: {{type: nvidia-tesla-t4}}", "cannot be attached"),
    (f"{N1}, gpu: {{type!: nvidia-l4}}", "unknown GPU"),
    (f"{N1}, gpu: {{type: nvidia-tesla-t4, count!: 3}}", "1, 2, 4"),
    (f"{A100}, gpu: {{partition!: 1g.10gb}}", "unknown partition"),
    (f"{A100}, gpu: {{driver: manual}}, secure_boot!: true", "unsigned"),
    (f"{A100}, gpu: {{sharing!: mps}}", "go together"),
    (f"{A100}, gpu: {{sharing: time-sharing, clients!: 49}}", "at most 48"),
    (f"{CPU}, reservation: r, capacity!: spot", "remove one"),
    (f"{CPU}, reservation: r, zones!: [us-central1-a, us-central1-b]", "one zone"),
    (f"{TPU}, capacity!: any-reservation", "named reservation"),
    ("name: p, machine_type: ct4p-hightpu-4t, capacity!: flex-start", "no flex-start"),
    (f"{CPU}, capacity!: queued", "for GPUs and multi-host"),
    (f"{A100}, capacity: flex-start, max_run!: 8d", "at most 7d"),
    (f"{A100}, capacity: flex-start, placement!: compact", "only on A3 Ultra"),
    ("name: p, machine_type: a3-highgpu-1g, capacity!: on-demand", "comes only as"),
    (f"{CPU}, sub_blocks!: auto", "needs `reservation`"),
    (f"{CPU}, reservation: r, count: 2, sub_blocks!: {{a: {SUB_BLOCK}}}", "1 entries for 2"),
    (f"{CPU}, reservation: other, sub_blocks: {{a!: {SUB_BLOCK}}}", "must be other/"),
    ("name: p, machine_type: a3-megagpu-8g, local_ssd: {count!: 1}", "always has 16"),
    (f"{CPU}, local_ssd!: {{}}", "is required"),
    (f"{TPU}, disk: {{type!: pd-ssd}}", "hyperdisk-balanced only"),
    (f"{CPU}, networks!: auto", "for TPU v6e, TPU7x, A3, A4 and A4X pools"),
    (f"{CPU}, networks!: [none]", "unknown network"),
    (f"{CPU}, zones!: [europe-west4-a]", "outside the cluster's region"),
    (f"{CPU}, reservation!: projects/o/zones/us-central1-a/reservations/r", "is in us-central1-a"),
    ("name!: system, machine_type: n2-standard-8", "also named system"),
    (f"{CPU}, nodes!: true", "must be a number"),
    (f"{CPU}, count!: 1001", "1000"),
]
STORAGE = [
    ("kind: bucket, existing: true, bucket!: null", "is required"),
    ("kind: filestore, size_gib!: 1024", "2560 to"),
    ("kind: filestore, tier: zonal, size_gib!: 11000", "steps of 2560"),
    ("kind: lustre, throughput!: 300", "125, 250"),
    ("kind: lustre, size_gib!: 20000", "such as 36000"),
    ("kind: hyperdisk, iops!: 60000", "500 per GiB"),
    ("kind: hyperdisk, protect: true, scratch!: true", "deleted with the cluster"),
    ("kind: hyperdisk, zone!: europe-west4-a", "outside the cluster's region"),
    ("kind: bucket, mount!: /a/../b", "absolute path"),
]
OTHERS = [
    (f"pools: [{{{CPU}}}, {{name!: p, machine_type: e2-small}}]", "used twice"),
    (f"pools!: [{{{CPU}, count: 600}}, {{name: q, machine_type: e2-small, count: 600}}]", "limit of 1,000"),
    (f"cluster: {{dataplane_v2: false}}, {NIC}, pools: [{{{CPU}, networks!: [n]}}]", "dataplane_v2"),
    (
        f"network: {{existing: true, project: host-project, name: a, subnet: b}}, pools: [{{{TPU}, networks!: auto}}]",
        "Shared VPC",
    ),
    (
        f"{NIC[:-2]}, kind: rdma}}], pools: [{{{CPU}, networks: [n], zones!: [us-central1-a]}}]",
        "RDMA VPC works only in",
    ),
    ("zone: us-central1-ai1a, cluster: {zonal!: true}", "AI zone"),
    ("ray_cluster!: {}", "needs the operator"),
    ("addons: {ray: helm}, ray_cluster: {pools!: [none]}", "unknown pool"),
    ("jobs: [{name: j, image: debian, pool!: none}]", "unknown pool"),
    ("jobs: [{name: j, image: debian, volumes!: [none]}]", "unknown volume"),
    (f"network: {{cidr!: 10.0.0.0/29}}, pools: [{{{CPU}, nodes: 4}}]", "too small for 5 nodes"),
    (f"network: {{pods_cidr!: 10.4.0.0/24}}, pools: [{{{CPU}}}]", "too small for 512"),
    ("network: {cidr: 10.4.0.0/20, pods_cidr!: 10.4.0.0/14}", "overlaps `cidr`"),
    ("network: {cidr!: 10.0.0.1/19}", "not the start"),
    ("network: {service_access!: {cidr: 10.4.0.0/20}}", "overlaps the subnet"),
    ("network: {project!: host-project}", "existing: true"),
    ("network!: {existing: true, name: a}", "subnet: is required"),
    ("network: {firewall: [{name: r, ranges: [10.0.0.0/8], allow!: [tcp], deny: [udp]}]}", "not both"),
    ("network: {firewall: [{name: r, allow: [tcp], ranges!: []}]}", "whole internet"),
    ("extra_networks: [{name: n, cidr!: 10.0.0.0/24}]", "overlaps the cluster's"),
    ("extra_networks!: [{name: n, cidr: 172.16.0.0/24}, {name: m, cidr: 172.16.0.0/24}]", "overlap at"),
    (f"extra_networks!: [{{name: n, cidr: 172.16.0.0/24, network: {'n' * 60}}}]", "over 63 characters"),
    (
        f"extra_networks: [{{name: n, cidr!: 172.16.0.0/29}}], pools: [{{{CPU}, nodes: 9, networks: [n]}}]",
        "for 9 nodes",
    ),
    ("extra_networks: [{name: n, cidr!: 172.16.0.0/28, count: 8}]", "too small for 8 subnets"),
    ("extra_networks: [{name: n, cidr!: null}]", "is required"),
    ("extra_networks: [{name: n, kind: rdma, profile: roce-metal, cidr!: 172.16.0.0/24}]", "its own subnet"),
    (f"{NIC[:-2]}, kind!: rdma, nat: true}}]", "neither firewall rules nor NAT"),
    (f"{NIC[:-2]}, kubernetes_names!: [a, b]}}]", "needs 1 names"),
    (f"{NIC[:-2]}, count: 2, subnet!: s}}]", "works only with one VPC"),
    ("storage: [{name: a, kind: bucket}, {name: b, kind: bucket, mount!: /a}]", "mounted at /a"),
    ("storage: [{name: a, kind: bucket}, {name: b, kind: bucket, claim!: a}]", "use the claim a"),
    ("state_bucket: same, storage: [{name!: a, kind: bucket, bucket: same}]", "is the state bucket"),
    ("storage: [{name!: a, kind: tape}]", "needs `kind`"),
    ("accounts: {nodes: {existing!: a@b.gserviceaccount.com, roles: [roles/viewer]}}", "neither `name` nor `roles`"),
    ("install: [{name!: i}]", "exactly one of"),
    ("install: [{name: i, objects: [{kind!: Secret}]}]", "needs `apiVersion`"),
    (f"window!: {{future_reservation: r, {HOUR}}}", "exactly one of"),
    ("window!: {start: 2027-03-01T09:00Z}", "go together"),
    ("window: {start: 2027-03-01T09:00Z, end!: 2027-03-01T08:00Z}", "after `start`"),
    ("window: {start!: 2027-03-01T09:00, end: 2027-03-01T10:00Z}", "no UTC offset"),
    (f"window: {{{HOUR}, drain_before!: 2h}}", "not shorter than the window"),
    (f"window: {{{HOUR}, drain_before!: 1m}}", "at least `close_before`"),
    (f"window: {{{HOUR}, checkpoint_period!: 30m}}", "must fit between"),
    (f"window: {{{HOUR}, stage_before!: 3}}", "with a unit"),
    ("window: {cron!: never, duration: 1h, timezone: UTC}", "cron expression"),
    ("window: {cron: 0 0 * * *, duration: 1h, timezone!: Mars}", "IANA"),
    ("project!: 123456789012", "not its number"),
    ("labels: {hightide-mark!: x}", "not starting"),
    ("adons!: {}", "did you mean `addons`"),
]
CASES = [
    *((f"pools: [{{{keys}}}]", words) for keys, words in POOLS),
    *((f"storage: [{{name: v, {keys}}}]", words) for keys, words in STORAGE),
    *OTHERS,
]


@pytest.mark.parametrize(("keys", "words"), CASES)
def test_broken_rule(keys, words):
    given = parse_document(f"{{{keys}}}", "case").data
    text = to_yaml({key: value for key, value in BASE.items() if f"{key}!" not in given} | given)
    line = text[: text.index("!")].count("\n") + 1
    with pytest.raises(InputError) as caught:
        load(Source(text.replace("!", "")))
    assert any(problem.line == line and words in problem.message for problem in caught.value.problems), caught.value
