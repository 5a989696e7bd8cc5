"""The scenario keys that concern the inside of a cluster. Names are globs; seconds are real seconds."""

import re
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, DirectoryPath, Field

HostFaultKind = Literal[
    "not-ready", "missing-chip", "missing-device", "cpu-fallback", "hang", "wrong-sum", "crash", "slow", "sockets"
]
VolumeFaultKind = Literal["mount-fails", "read-only", "unshared", "corrupt"]


class _Fault(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class HostFault(_Fault):
    pool: str = "*"
    host: int | Literal["*"] = Field(default=0, description="The node's position in its pool, from 0.")
    fault: HostFaultKind
    times: int | None = Field(
        default=None, ge=1, description="How many incarnations of the pool have it; all if unset."
    )
    after_log: re.Pattern[str] | None = Field(
        default=None, description="It begins when a pod on that host logs a line that matches."
    )


class MaintenanceEvent(_Fault):
    pool: str = "*"
    host: int | Literal["*"] = Field(default="*", description="A multi-host slice is taken whole, whatever this says.")
    at: AwareDatetime | None = Field(
        default=None, description="When its window opens, as announced. If unset, it opens at once and unannounced."
    )
    reservation: str = Field(default="*", description="The reservations that announce it.")
    sub_block: str = Field(default="*", description="Those of their sub-blocks that do.")
    delay: float = Field(default=0, ge=0, description="From the opening of its window until the hosts are taken.")
    notice: float = Field(default=300, ge=0, description="The most that evicted pods get before the hosts go down.")
    seconds: float | None = Field(
        default=None, ge=0, description="How long they are down; until it is lifted if unset."
    )
    recreates: bool = Field(default=True, description="Whether a multi-host slice comes back with new nodes.")


class VolumeFault(_Fault):
    volume: str = Field(default="*", description="The pod's volume, its claim, its PersistentVolume or its handle.")
    fault: VolumeFaultKind


class JobFault(_Fault):
    job: str = "*"
    exit_code: int = Field(default=1, ge=1, le=255)
    times: int | None = Field(default=None, ge=1, description="How many attempts it ends; all if unset.")


class WebhookFault(_Fault):
    name: str
    group: str = Field(description='The API group whose creates fail; "" is the core group.')
    seconds: float | None = Field(
        default=None, ge=0, description="Counted from the first refused call; for ever if unset."
    )


class Faults(BaseModel):
    """A scenario inherits these fields; `Cluster.set_faults` puts a changed one in force."""

    model_config = ConfigDict(extra="forbid")

    hosts: list[HostFault] = []
    maintenance: list[MaintenanceEvent] = []
    preempted: list[str] = Field(default=[], description="Spot pools whose machines are taken back, once each.")
    volumes: list[VolumeFault] = []
    images: list[str] = Field(default=[], description="Images that cannot be pulled.")
    jobs: list[JobFault] = []
    run_jobs: list[str] = Field(default=[], description="Users' jobs whose commands run on this machine, confined.")
    webhooks: list[WebhookFault] = []
    api_unreachable: bool = False
    real_pods: int = Field(default=8, ge=0, description="How many pods of a cluster may run JAX at once.")
    check_seconds: float = Field(default=0, ge=0, description="How long a simulated device count takes.")
    idle_seconds: float = Field(default=600, ge=0, description="How long an autoscaled node stays without pods.")
    pod_gc_seconds: float = Field(default=0, ge=0, description="How long a deleted node's pods stay in the API.")
    crds: DirectoryPath | None = Field(default=None, description="Real CRDs, loaded when a cluster starts.")
