"""All that differs between Google Cloud and the sandbox."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from hightide.cloud.errors import HightideError

if TYPE_CHECKING:
    from hightide.sandbox.client import Sandbox


def home() -> Path:
    """Where local files live."""
    return Path(os.environ.get("HIGHTIDE_HOME") or platformdirs.user_state_path("hightide")).absolute()


@dataclass(frozen=True)
class Connection:
    credentials: Any = field(repr=False)
    endpoint: Callable[[str], str] = lambda service: f"https://{service}.googleapis.com"
    speed: float = 1.0
    cluster_ca: Path | None = None
    """The DNS endpoint of a real cluster has a publicly trusted certificate."""
    stand_in_charts: Path | None = None
    jax_platform: str = "tpu"
    simulated: bool = False
    """Nothing beyond loopback can be reached, and no operator runs."""

    def scaled(self, seconds: float, at_least: float = 0.02) -> float:
        """A wait on the cloud's own operations, in real seconds."""
        return max(seconds / self.speed, min(seconds, at_least))


def to_google() -> Connection:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    try:
        credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    except DefaultCredentialsError:
        raise HightideError(
            "No Google credentials found: run `gcloud auth application-default login`, or rehearse with --sandbox."
        ) from None
    return Connection(credentials)


def to_sandbox(sandbox: "Sandbox") -> Connection:
    from google.oauth2.credentials import Credentials

    def endpoint(service: str) -> str:
        # These three have paths of their own; the others' would collide on one server.
        return sandbox.url if service in ("compute", "container", "storage") else f"{sandbox.url}/{service}"

    credentials = Credentials(
        None, refresh_token=sandbox.token, token_uri=f"{sandbox.url}/token", client_id="sandbox", client_secret="-"
    )
    return Connection(credentials, endpoint, sandbox.speed, sandbox.ca_file, sandbox.charts, "cpu", simulated=True)
