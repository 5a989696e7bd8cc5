import pytest

from hightide.checks.preflight import permissions
from tests.sandbox.checks.test_preflight import BUCKET, CPU, LUSTRE, Rig, only
from tests.sandbox.emulator.rest import PROJECT

KEY = f"projects/{PROJECT}/locations/us-central1/keyRings/ring/cryptoKeys/key"
ACCESS = [{"members": ["user:ada@example.com"]}]
OWN_ACCOUNTS = {role: {"existing": f"our-{role}@{PROJECT}.iam.gserviceaccount.com"} for role in ("nodes", "workload")}
ACCOUNTS = [{"kind": "service_account", "name": one["existing"]} for one in OWN_ACCOUNTS.values()]


ROLES = {
    "compute.networks.create": "compute.networkAdmin",
    "compute.routers.delete": "compute.networkAdmin",
    "compute.firewalls.list": "compute.securityAdmin",
    "compute.globalOperations.get": "compute.networkAdmin",
    "compute.instanceGroupManagers.get": "compute.networkAdmin",
    "container.clusters.delete": "container.admin",
    "container.clusters.connect": "container.admin",
    "container.roleBindings.create": "container.admin",
    "container.jobs.create": "container.admin",
    "iam.serviceAccounts.actAs": "iam.serviceAccountUser",
    "resourcemanager.projects.setIamPolicy": "resourcemanager.projectIamAdmin",
    "storage.buckets.create": "storage.admin",
    "lustre.instances.create": "lustre.admin",
    "servicenetworking.services.deleteConnection": "servicenetworking.networksAdmin",
}


def test_each_missing_permission_names_its_role(sandbox):
    found = Rig(sandbox, storage=[LUSTRE], access=ACCESS).play(denied_permissions=list(ROLES)).check()
    failed = [one for one in found if one.status == "failed"]
    assert {one.kind for one in failed} == {"permission"}
    named = {
        (name, one.reason.partition("--role=roles/")[2][:-1]) for one in failed for name in one.expected.split(", ")
    }
    assert named == set(ROLES.items())


def test_a_job_needs_what_looks_after_it_and_its_logs_and_checkpoints_only_warn(sandbox):
    job = {
        "name": "learn",
        "run": "workload",
        "pool": "cpu",
        "slices": 1,
        "image": "a",
        "checkpoints": "gs://theirs/a",
    }
    denied = {"container.nodes.update": "failed", "logging.logEntries.list": "warning"}
    found = Rig(sandbox, jobs=[job]).play(denied_permissions=list(denied)).check()
    assert {one.expected: one.status for one in found if one.kind == "permission"} == denied


def test_only_what_the_plan_uses_is_needed(sandbox):
    unused = ["lustre.*", "file.*", "iam.serviceAccounts.create", "resourcemanager.projects.setIamPolicy"]
    rig = Rig(sandbox, accounts=OWN_ACCOUNTS).given(*ACCOUNTS)
    assert rig.play(denied_permissions=unused).check().on("permission", PROJECT).status == "passed"


@pytest.mark.parametrize("permission", ["lustre.instances.delete", "compute.disks.list"])
def test_what_up_and_down_can_do_without_only_warns(sandbox, permission):
    finding = Rig(sandbox, storage=[LUSTRE]).play(denied_permissions=[permission]).check().on("permission", PROJECT)
    assert (finding.status, finding.expected) == ("warning", permission)


def test_a_buckets_permissions_are_judged_once_it_exists(sandbox):
    rig = Rig(sandbox).play(denied_permissions=["storage.objects.create"])
    state = "permission", f"bucket/{rig.config.state_bucket_name}"
    assert rig.check().with_status("unverified") == [state]
    assert rig.up("bucket").check().failed == [state]


def test_a_grant_on_the_bucket_or_the_account_alone_is_enough(sandbox, monkeypatch):
    # The sandbox gives a permission everywhere or nowhere, so the project's answer is narrowed here.
    below, held = {"storage.objects.create", "iam.serviceAccounts.actAs"}, permissions._held
    monkeypatch.setattr(
        permissions, "_held", lambda cloud, at, names: held(cloud, at, names) - (below if at == "project" else set())
    )
    rig = Rig(sandbox, accounts=OWN_ACCOUNTS).given(*ACCOUNTS).up("bucket")
    assert rig.check().on("permission", PROJECT).status == "passed"


def test_a_running_clusters_rbac_may_stand_in_for_iam(sandbox):
    found = Rig(sandbox, []).up().play(denied_permissions=["container.jobs.create"]).check()
    assert found.on("permission", "kubernetes").status == "unverified"


def test_key_users_are_named_and_left_unverified(sandbox):
    found = [one for one in Rig(sandbox, encryption_key=KEY, storage=[LUSTRE]).check() if one.kind == "service-agent"]
    assert {(one.target, one.status) for one in found} == {(KEY, "unverified")}
    agents = [one.reason.partition("@")[2].partition(".")[0] for one in found]
    assert agents == ["container-engine-robot", "compute-system", "gs-project-accounts", "gcp-sa-lustre"]


NONE = {"allowed": []}


@pytest.mark.parametrize(
    ("constraint", "policy", "refused", "accepted"),
    [
        ("iam.disableServiceAccountCreation", True, {}, {"accounts": OWN_ACCOUNTS}),
        ("compute.requireShieldedVm", True, {"pools": [CPU | {"secure_boot": False}]}, {}),
        ("gcp.resourceLocations", {"allowed": ["in:europe-locations"]}, {}, {"zone": "europe-west4-a"}),
        ("gcp.resourceLocations", {"denied": ["us-central1"]}, {}, {"zone": "us-east5-a"}),
        ("gcp.restrictNonCmekServices", {"denied": ["storage.googleapis.com"]}, {}, {"encryption_key": KEY}),
        ("gcp.restrictNonCmekServices", {"denied": ["container.googleapis.com"]}, {}, {"encryption_key": KEY}),
        ("compute.vmExternalIpAccess", NONE, {"cluster": {"private_nodes": False}}, {}),
        ("compute.restrictCloudNATUsage", NONE, {}, {"network": {"nat": False}}),
        ("compute.restrictVpcPeering", NONE, {"storage": [LUSTRE]}, {"storage": [BUCKET]}),
        ("compute.restrictVpcPeering", NONE, {"storage": [{"name": "nfs", "kind": "filestore"}]}, {}),
        ("iam.allowedPolicyMemberDomains", NONE, {"access": ACCESS}, {}),
    ],
)
def test_a_policy_fails_only_the_plan_that_it_refuses(sandbox, monkeypatch, constraint, policy, refused, accepted):
    only(monkeypatch, "org-policy")
    Rig(sandbox).play(org_policies={constraint: policy}).given(*ACCOUNTS)
    assert Rig(sandbox, **refused).check().failed == [("org-policy", constraint)]
    assert Rig(sandbox, **accepted).check().failed == []


@pytest.mark.parametrize(
    ("constraint", "allowed", "status"),
    [
        ("gcp.resourceLocations", "in:eu-locations", "unverified"),
        ("gcp.resourceLocations", "in:europe-west4-locations", "passed"),
        ("compute.restrictCloudNATUsage", "under:folders/12", "unverified"),
        ("compute.restrictCloudNATUsage", f"under:projects/{PROJECT}", "passed"),
        ("compute.restrictVpcPeering", "under:organizations/433637338589", "passed"),
        ("iam.allowedPolicyMemberDomains", "C0123abcd", "unverified"),
    ],
)
def test_a_group_passes_only_where_its_members_are_known(sandbox, monkeypatch, constraint, allowed, status):
    only(monkeypatch, "org-policy")
    rig = Rig(sandbox, zone="europe-west4-a", access=ACCESS, storage=[LUSTRE])
    found = rig.play(org_policies={constraint: {"allowed": [allowed]}}).check()
    assert found.on("org-policy", constraint).status == status


def test_unreadable_policies_name_the_role(sandbox, monkeypatch):
    only(monkeypatch, "org-policy")
    found = Rig(sandbox).play(denied_permissions=["orgpolicy.*"]).check()
    assert "roles/orgpolicy.policyViewer" in found.on("org-policy", "gcp.resourceLocations").reason
