"""A log that cannot be read says nothing against the nodes."""

import pytest

from hightide.cloud.errors import Denied
from hightide.cloud.kubernetes import Kubernetes
from tests import rig


@pytest.mark.soak
def test_unreadable_logs_fail_a_check_with_a_cause_of_their_own(sandbox, monkeypatch):
    read, asked = Kubernetes.log, set()

    def never(self, *arguments):
        raise Denied("pods/log is forbidden")

    def at_the_second_try(self, namespace, pod, *rest):
        is_first = pod not in asked
        asked.add(pod)
        return "unable to retrieve container logs for containerd://1" if is_first else read(self, namespace, pod, *rest)

    config = rig.config_of(pools=[rig.SLICE, {"name": "gpu", "machine_type": "a2-highgpu-2g"}], storage=[rig.BUCKET])
    monkeypatch.setattr(Kubernetes, "log", never)
    checks = rig.up(config, skip_preflight=True).checks
    assert [(check.status, check.cause, check.found) for check in checks] == [("failed", "logs", None)] * 3
    assert all("pods/log is forbidden" in check.reason for check in checks)
    monkeypatch.setattr(Kubernetes, "log", at_the_second_try)
    assert rig.validate(config).status == "ready"
