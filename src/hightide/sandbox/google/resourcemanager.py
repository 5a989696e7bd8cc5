"""Resource Manager: projects, their IAM policies and the organisation policies over them."""

from hightide.sandbox.google import constraints, policies
from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.cloud import number_of
from hightide.sandbox.google.errors import require
from hightide.sandbox.google.values import Json, dig

api = Service("cloudresourcemanager", "cloudresourcemanager.{version}")
PROJECT = "/{version=v1|v3}/projects/{project}"


@api.route("GET", PROJECT, "resourcemanager.projects.get")
def get(call: Call) -> Json:
    number = number_of(call.project)
    common = {"projectId": call.project, "createTime": "2025-01-01T00:00:00Z"}
    if call["version"] == "v1":
        return common | {"name": call.project, "projectNumber": number, "lifecycleState": "ACTIVE"}
    return common | {"name": f"projects/{number}", "displayName": call.project, "state": "ACTIVE"}


@api.route("POST", PROJECT + ":getIamPolicy", "resourcemanager.projects.getIamPolicy", "GetIamPolicyRequest")
def get_policy(call: Call) -> Json:
    return policies.read(call.cloud, f"projects/{call.project}", dig(call.body, "options.requestedPolicyVersion", 1))


@api.route("POST", PROJECT + ":setIamPolicy", "resourcemanager.projects.setIamPolicy", "SetIamPolicyRequest")
def set_policy(call: Call) -> Json:
    return policies.write(call.cloud, f"projects/{call.project}", call.body.get("policy", {}))


@api.route("POST", PROJECT + ":testIamPermissions", schema="TestIamPermissionsRequest")
def test_permissions(call: Call) -> Json:
    return policies.held(call.cloud, call.body.get("permissions", []))


@api.route(
    "POST", "/v1/projects/{project}:getEffectiveOrgPolicy", "orgpolicy.policy.get", "GetEffectiveOrgPolicyRequest"
)
def get_org_policy(call: Call) -> Json:
    constraint = call.body.get("constraint", "")
    require(constraint.startswith("constraints/"), f"Invalid constraint name '{constraint}'.")
    return {"constraint": constraint} | constraints.effective(call.cloud, constraint)
