import pytest

from hightide.sandbox.kubernetes import runtime
from tests.sandbox.emulator.kubernetes.rig import CORE, JOBS, eventually, pod_spec


def test_a_users_pod_is_never_executed_and_runs_until_deleted(rig, tmp_path):
    rig.pod("users", pod_spec("system", ["touch", str(tmp_path / "ran")]))
    eventually(lambda: rig.status("users").get("containerStatuses", [{}])[0].get("ready"))
    rig.call("DELETE", f"{CORE}/pods/users")
    eventually(lambda: rig.get(f"{CORE}/pods/users").get("code") == 404)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "metadata",
    [
        {"name": "queue", "labels": {"hightide/check": "queue"}},
        {"name": "hook", "annotations": {"helm.sh/hook": "test"}},
    ],
)
def test_other_checks_and_hooks_are_answered(rig, metadata):
    rig.create(JOBS, {"metadata": metadata, "spec": {"template": {"spec": pod_spec("system", ["false"])}}})
    assert rig.results(metadata["name"], 1) == [{"simulated": True}]


def test_a_job_fault_ends_a_running_job(rig):
    rig.job("doomed", pod_spec("system"))
    [name] = eventually(
        lambda: [p["metadata"]["name"] for p in rig.pods("doomed") if p["status"]["phase"] == "Running"]
    )
    rig.faults(jobs=[{"job": "doom*", "exit_code": 7}])
    assert rig.ended(name) == "Failed"
    assert rig.status(name)["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7


def test_an_image_is_pulled_once_its_fault_is_lifted(rig):
    rig.faults(images=["private/*"])
    rig.pod("pull", pod_spec("system", container={"image": "private/model:1"}), "image-pull")
    eventually(lambda: "waiting to start: ImagePullBackOff" in rig.log("pull"))
    rig.faults()
    assert rig.ended("pull") == "Succeeded"


def test_commands_get_kubernetes_variables_and_logs_can_be_cut(rig):
    env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    script = "echo '$(POD)'; echo '$$(POD)'; echo $(echo three); exit 3"
    rig.pod("chatty", pod_spec("system", ["sh", "-c", script], container={"env": env}), "fio")
    assert rig.ended("chatty") == "Failed"
    assert rig.log("chatty") == rig.log("chatty", follow="true") == "chatty\n$(POD)\nthree\n"
    assert rig.log("chatty", tailLines=2, limitBytes=9) == "$(POD)\nth"
    assert rig.log("chatty", tailLines=0) == ""
    assert "whole number" in rig.log("chatty", tailLines=-1)
    assert "not valid for pod" in rig.log("chatty", container="other")


def test_a_command_has_no_network_and_stops_when_deleted(rig):
    if not runtime.bubblewrap():
        pytest.skip("bubblewrap cannot run here")
    rig.pod("sleeper", pod_spec("system", ["sh", "-c", "grep -c eth /proc/net/dev; sleep 600"]), "fio")
    eventually(lambda: rig.log("sleeper") == "0\n")
    rig.call("DELETE", f"{CORE}/pods/sleeper")
    eventually(lambda: rig.get(f"{CORE}/pods/sleeper").get("code") == 404)
