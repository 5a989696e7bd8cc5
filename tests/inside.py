"""What users and operators do inside a sandbox cluster."""

import asyncio
import os
import subprocess
from dataclasses import replace

from hightide.checks.volumes import pool_for
from hightide.local.programs import program
from hightide.resources.pods import pod_template
from hightide.session import Session, connect
from tests import rig


def shell(config, names, script):
    """Runs a script in each named volume's folder, with its name in `$volume`, and returns the output."""
    runner = rig.session_of(config).runner

    async def run(name):
        (volume,) = config.volumes([name])
        env = [{"name": "MOUNT", "value": volume.path}, {"name": "volume", "value": name}]
        container = {"image": "debian", "command": ["sh", "-ec", f'cd "$MOUNT"; {script}'], "env": env}
        template = pod_template(config, container, pool_for(config, volume), volumes=[volume])
        # The sandbox executes only pods that are labelled as checks.
        ending = await runner.run("fio", f"shell-{name}", template)
        assert ending.failure is None, ending.failure
        return ending.hosts[0].log

    async def run_all():
        return "".join(await asyncio.gather(*map(run, names)))

    return asyncio.run(run_all())


def kubectl(sandbox, *arguments, input=None):
    folder = {"KUBECONFIG": str(sandbox.kubeconfig()), "KUBECACHEDIR": str(sandbox.folder / "kubectl")}
    command = [program("kubectl"), *arguments]
    return subprocess.run(command, input=input, env=os.environ | folder, capture_output=True, text=True)


def session_with(config, **connection):
    """A run on the sandbox whose connection claims something else, such as that operators run."""
    return Session(config, replace(connect(sandbox=True), **connection))


def pods(config, selector, namespace="default"):
    return rig.kubernetes_of(config).items("v1", "Pod", namespace, labelSelector=selector)


def running(config, selector, count, namespace="default"):
    """The pods, once this many of them run."""

    def found():
        listed = [pod for pod in pods(config, selector, namespace) if pod["status"]["phase"] == "Running"]
        return len(listed) == count and listed

    return rig.eventually(found)


def quotas(queue):
    (group,) = queue["spec"]["resourceGroups"]
    return {
        flavor["name"]: {one["name"]: str(one["nominalQuota"]) for one in flavor["resources"]}
        for flavor in group["flavors"]
    }


def flavors_for(objects, pod):
    """The flavors that Kueue would give a pod, one from each resource group that it draws on; None if it must wait."""
    labels = {one["metadata"]["name"]: one["spec"]["nodeLabels"] for one in objects if one["kind"] == "ResourceFlavor"}
    (queue,) = [one for one in objects if one["kind"] == "ClusterQueue"]
    asked, selector = set(pod["containers"][0]["resources"]["requests"]), pod.get("nodeSelector", {})

    def fits(flavor):
        has_quota = all(str(one["nominalQuota"])[0] != "0" for one in flavor["resources"] if one["name"] in asked)
        return has_quota and all(selector.get(key, value) == value for key, value in labels[flavor["name"]].items())

    groups = [group for group in queue["spec"]["resourceGroups"] if asked & set(group["coveredResources"])]
    chosen = [next((one["name"] for one in group["flavors"] if fits(one)), None) for group in groups]
    is_covered = asked <= {name for group in groups for name in group["coveredResources"]}
    return chosen if is_covered and all(chosen) else None


def bare_cluster(config):
    """Google's resources only: no operator is installed and no check is run."""
    return rig.must_be_up(config, cloud_only=True, skip_preflight=True)


def objects_of(config):
    return list(rig.bodies(config, "kubernetes_object").values())
