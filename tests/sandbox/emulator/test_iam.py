import pytest
from google.api_core import exceptions
from google.cloud import resourcemanager_v3, service_usage_v1

from tests.sandbox.emulator.rest import GLOBAL, NEVER, PROJECT, Refused

ACCOUNTS = f"/iam/v1/projects/{PROJECT}/serviceAccounts"
EMAIL = f"worker@{PROJECT}.iam.gserviceaccount.com"
RESOURCE = f"projects/{PROJECT}"


@pytest.fixture
def projects(connect):
    return connect(resourcemanager_v3.ProjectsClient, "/cloudresourcemanager")


def grant(rest, member, **fields):
    policy = {"bindings": [{"role": "roles/viewer", "members": [member]} | fields], "version": 3}
    return rest.send("POST", f"/v3/{RESOURCE}:setIamPolicy", {"policy": policy})


def test_a_policy_is_written_under_its_etag(projects):
    policy = projects.get_iam_policy(resource=RESOURCE)
    policy.bindings.add(role="roles/viewer", members=["user:a@example.com"])
    written = projects.set_iam_policy(request={"resource": RESOURCE, "policy": policy})
    assert projects.get_iam_policy(resource=RESOURCE) == written
    with pytest.raises(exceptions.Conflict, match="concurrent policy changes"):
        projects.set_iam_policy(request={"resource": RESOURCE, "policy": policy})


def test_conditions_need_version_3(rest, projects):
    grant(rest, "user:a@example.com", condition={"title": "t", "expression": "true"})
    full = projects.get_iam_policy(request={"resource": RESOURCE, "options": {"requested_policy_version": 3}})
    assert full.bindings[0].condition.title == "t"
    folded = projects.get_iam_policy(resource=RESOURCE)
    assert "_withcond_" in folded.bindings[0].role
    with pytest.raises(exceptions.BadRequest, match="version 3"):
        projects.set_iam_policy(request={"resource": RESOURCE, "policy": folded})


@pytest.mark.parametrize(
    ("member", "text"),
    [
        (f"serviceAccount:{EMAIL}", "does not exist"),
        (f"serviceAccount:{PROJECT}.svc.id.goog[default/job]", "Identity Pool does not exist"),
        ("a@example.com", "unknown type"),
    ],
)
def test_members_must_exist(rest, member, text):
    rest.sandbox.play({"unconfirmed_rules": True})
    with pytest.raises(Refused, match=text):
        grant(rest, member)


def test_the_identity_pool_comes_with_the_first_cluster(gke):
    gke.sandbox.play({"unconfirmed_rules": True})
    member = f"serviceAccount:{PROJECT}.svc.id.goog[default/job]"
    assert grant(gke, member)["bindings"][0]["members"] == [member]


def test_a_deleted_account_lingers_in_policies(rest, projects):
    account = rest.send("POST", ACCOUNTS, {"accountId": "worker"})
    with pytest.raises(Refused, match="ALREADY_EXISTS"):
        rest.send("POST", ACCOUNTS, {"accountId": "worker"})
    with pytest.raises(Refused, match="6 to 30"):
        rest.send("POST", ACCOUNTS, {"accountId": "short"})
    assert rest.get(ACCOUNTS) == {"accounts": [account]}
    grant(rest, f"serviceAccount:{EMAIL}")
    rest.send("DELETE", f"{ACCOUNTS}/{EMAIL}")
    members = projects.get_iam_policy(resource=RESOURCE).bindings[0].members
    assert members == [f"deleted:serviceAccount:{EMAIL}?uid={account['uniqueId']}"]


def test_a_new_account_flaps(rest):
    rest.sandbox.play({"service_account_lag": NEVER})
    rest.send("POST", ACCOUNTS, {"accountId": "worker"})
    assert [rest.session.get(f"{rest.sandbox.url}{ACCOUNTS}/{EMAIL}").status_code for _ in range(3)] == [404, 200, 403]
    with pytest.raises(Refused, match=r"400.*does not exist"):
        grant(rest, f"serviceAccount:{EMAIL}")
    rest.sandbox.play({"service_account_lag": 0})
    assert grant(rest, f"serviceAccount:{EMAIL}")["bindings"]


def test_a_denied_permission_is_reported_and_enforced(rest, projects):
    rest.sandbox.play({"denied_permissions": ["compute.*.create"]})
    asked = ["compute.networks.create", "compute.networks.get"]
    assert projects.test_iam_permissions(resource=RESOURCE, permissions=asked).permissions == asked[1:]
    with pytest.raises(Refused, match=r"403.*compute\.networks\.create"):
        rest.network()


def test_a_disabled_api_is_reported_and_enforced(rest, projects, connect):
    rest.sandbox.play({"disabled_apis": ["compute.googleapis.com"]})
    parent = projects.get_project(name=RESOURCE).name
    names = [f"{parent}/services/{name}.googleapis.com" for name in ("compute", "container")]
    usage = connect(service_usage_v1.ServiceUsageClient, "/serviceusage")
    services = usage.batch_get_services(request={"parent": parent, "names": names}).services
    assert [service.state.name for service in services] == ["DISABLED", "ENABLED"]
    with pytest.raises(Refused, match="SERVICE_DISABLED"):
        rest.get(f"{GLOBAL}/networks")


def test_organisation_policies_are_reported_and_enforced(rest):
    def effective(name):
        return rest.send("POST", f"/v1/{RESOURCE}:getEffectiveOrgPolicy", {"constraint": f"constraints/{name}"})

    europe = {"allowed": ["in:europe-locations"]}
    rest.sandbox.play({"org_policies": {"iam.disableServiceAccountCreation": True, "gcp.resourceLocations": europe}})
    assert effective("iam.disableServiceAccountCreation")["booleanPolicy"] == {"enforced": True}
    assert effective("gcp.resourceLocations")["listPolicy"] == {"allowedValues": europe["allowed"]}
    assert effective("compute.requireShieldedVm")["booleanPolicy"] == {}
    with pytest.raises(Refused, match="disableServiceAccountCreation"):
        rest.send("POST", ACCOUNTS, {"accountId": "worker"})
    with pytest.raises(Refused, match="resourceLocations"):
        rest.vpc()
