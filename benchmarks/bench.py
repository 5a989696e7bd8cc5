"""What every case works with: a sandbox at Google's speed, a configuration, and the real command."""

import json
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import requests

from benchmarks.processes import Usage, measure
from hightide.sandbox.client import Sandbox
from hightide.session import Session, connect
from hightide.spec.config import Config
from hightide.spec.values import Json

HIGHTIDE = Path(sys.executable).with_name("hightide")
DURATIONS = {
    "network": 4,
    "subnetwork": 3,
    "firewall": 3,
    "router": 3,
    "resource_policy": 3,
    "cluster": 60,
    "node_pool": 40,
}
ONLY_POOLS = dict.fromkeys(DURATIONS, 0) | {"node_pool": DURATIONS["node_pool"]}
"""For the cases that are not about what comes before the pools."""
CHECK_SECONDS = 10

_TOPOLOGIES = {2: "2x2x2", 16: "4x4x4"}


def configuration(slices: int, hosts: int, **keys: Any) -> Json:
    pool = {"name": "train", "machine_type": "tpu7x-standard-4t", "topology": _TOPOLOGIES[hosts], "count": slices}
    place = {"name": "bench", "project": "example-project", "zone": "us-central1-c"}
    return place | {"pools": [pool | {"reservation": "block"}]} | keys


@dataclass(frozen=True)
class Site:
    """One configuration in an empty sandbox."""

    sandbox: Sandbox
    folder: Path
    session: Session

    def hightide(self, command: str, *options: str) -> Usage:
        return measure([HIGHTIDE, command, "cluster.json", "--sandbox", "--json", *options], self.folder)

    def resources(self) -> list[dict[str, str]]:
        """All but hightide's state bucket."""
        return [one for one in self.sandbox.inventory() if one["name"] != self.session.config.state_bucket_name]

    def google_calls(self, since: float = 0) -> list[Json]:
        return [one for one in self.sandbox.requests() if one["time"] >= since and "Metadata" not in one["path"]]

    def kubernetes_calls(self) -> int:
        with requests.Session() as session:
            session.trust_env = False
            answer = session.get(
                f"{self.session.cloud.kubernetes.server}/sandbox/calls",
                headers={"Authorization": f"Bearer {self.sandbox.token}"},
                verify=str(self.sandbox.ca_file),
                timeout=60,
            )
        return int(answer.json()["calls"])


@dataclass(frozen=True)
class Bench:
    sandbox: Sandbox
    folder: Path

    @contextmanager
    def site(self, label: str, data: Json, **scenario: Any) -> Iterator[Site]:
        print(f"{time.strftime('%H:%M:%S')}  {label}", file=sys.stderr)
        folder = self.folder / "".join(filter(str.isalnum, label))
        folder.mkdir()
        (folder / "cluster.json").write_text(json.dumps(data))
        self.sandbox.reset()
        self.sandbox.play({"durations": DURATIONS, "real_pods": 0, "check_seconds": CHECK_SECONDS} | scenario)
        try:
            yield Site(self.sandbox, folder, Session(Config.model_validate(data), connect(sandbox=True)))
        finally:
            self.sandbox.reset()


def settle(patience: float = 60) -> None:
    """Waits until our servers are idle. Prefect's goes on storing a run's tasks for a while after it."""

    def used() -> float:
        total = 0.0
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += sum(child.cpu_times()[:2])
        return total

    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        before = used()
        time.sleep(1)
        if used() - before < 0.2:
            return


def is_gke(call: Json) -> bool:
    return bool(call["path"].startswith("/v1/"))


def most_in_a_minute(calls: Sequence[Json]) -> int:
    times = [call["time"] for call in calls]
    return max((bisect_left(times, moment + 60) - index for index, moment in enumerate(times)), default=0)
