"""What `kubectl auth can-i` says, which it asks in protobuf."""

from tests import inside, rig


def test_iam_answers_for_the_caller_and_rbac_for_a_user_whom_the_caller_impersonates(sandbox):
    inside.bare_cluster(config := rig.config_of(pools=[]))
    sandbox.play({"denied_permissions": ["container.jobs.*"]})
    # IAM denies nothing to the token in the sandbox's kubeconfig.
    caller = f"--token={rig.session_of(config).cloud.google.token()}"

    def answer(*question):
        return inside.kubectl(sandbox, caller, "auth", "can-i", *question).stdout.strip()

    assert answer("list", "pods") == "yes"
    assert answer("list", "jobs") == "no"
    assert answer("list", "pods", "--as=ada@example.com") == "no"
