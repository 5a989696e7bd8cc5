"""OpenTofu with the real Google provider, pointed at the sandbox."""

import json
import os
from pathlib import Path

from benchmarks.isolation import BenchmarkError, is_isolated
from benchmarks.processes import Usage, measure
from benchmarks.terraform import resources_of
from hightide.local import programs
from hightide.sandbox.client import Sandbox
from hightide.spec.config import Config

VERSIONS = {"opentofu": "1.11.5", "terraform-provider-google": "7.33.0"}
_PROVIDER = "registry.terraform.io/hashicorp/google"
_ENDPOINTS = {
    "compute": "compute/v1/",
    "container": "v1/",
    "iam": "iam/v1/",
    "iam_beta": "iam/v1/",
    "resource_manager": "cloudresourcemanager/v1/",
}


def install() -> Path:
    return programs.install("opentofu", [f"{package} =={version}" for package, version in VERSIONS.items()])


class Tofu:
    """Tuned, it polls every second and may work on every resource at once."""

    def __init__(self, folder: Path, sandbox: Sandbox, config: Config, tuned: bool) -> None:
        if not is_isolated():
            raise BenchmarkError("OpenTofu may run only in a network namespace that has nothing but loopback.")
        self._folder, self._prefix = folder, install()
        resources = resources_of(config)
        self._options = ["-no-color", "-input=false"]
        self._options += [f"-parallelism={sum(map(len, resources.values()))}"] if tuned else []
        self._environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            # The provider asks who and where it is. The sandbox refuses at once, where no answer would mean retries.
            "HTTPS_PROXY": sandbox.url,
            "GCE_METADATA_HOST": sandbox.url.removeprefix("http://"),
        }
        provider = {"project": config.project, "region": config.region, "access_token": sandbox.token}
        provider |= {f"{service}_custom_endpoint": f"{sandbox.url}/{path}" for service, path in _ENDPOINTS.items()}
        document = {
            "terraform": {"required_providers": {"google": {"source": _PROVIDER}}},
            "provider": {"google": provider | ({"poll_interval": "1s"} if tuned else {})},
            "resource": resources,
        }
        folder.mkdir()
        (folder / "main.tf.json").write_text(json.dumps(document, indent=2))
        self._run("init", "-no-color", f"-plugin-dir={self._prefix / 'plugins'}")

    def up(self) -> Usage:
        return self._run("apply", "-auto-approve", *self._options)

    def plan(self, *options: str) -> Usage:
        """Raises unless there is nothing to change."""
        return self._run("plan", "-detailed-exitcode", *self._options, *options)

    def down(self) -> Usage:
        return self._run("destroy", "-auto-approve", *self._options)

    def _run(self, *arguments: str) -> Usage:
        return measure([self._prefix / "bin" / "tofu", *arguments], self._folder, self._environment)
