"""GKE's operations, and the rules on which may run together."""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable

from hightide.sandbox.google.cloud import Cloud, number_of
from hightide.sandbox.google.errors import ApiError, precondition
from hightide.sandbox.google.gke import Cluster
from hightide.sandbox.google.values import Json, timestamp
from hightide.sandbox.kubernetes.cluster import ClusterError
from hightide.sandbox.programs import ProgramError

WRITES_PER_MINUTE = 600


class Operations(dict[str, Json]):
    """By path."""


class _Writes(defaultdict[str, deque[float]]):
    """The times of each project's latest writes."""

    def __init__(self) -> None:
        super().__init__(lambda: deque(maxlen=WRITES_PER_MINUTE))


def count_write(cloud: Cloud, project: str) -> None:
    writes = cloud.state(_Writes)[project]
    if len(writes) == WRITES_PER_MINUTE and cloud.since(writes[0]) < 60:
        message = "Quota exceeded for quota metric 'Write requests' of service 'container.googleapis.com'."
        raise ApiError(429, message, info="RATE_LIMIT_EXCEEDED")
    writes.append(time.time())


def admit(cloud: Cloud, cluster: Cluster, pool: str = "") -> None:
    """Operations on different pools may overlap; one on the cluster itself runs alone."""
    rivals = [operation for on, operation in cluster.running.items() if not pool or on in ("", pool)]
    if rivals:
        message = f"Cluster is running incompatible operation {rivals[0]['name']}."
        raise precondition(message, "CLUSTER_ALREADY_HAS_OPERATION")
    if len(cluster.running) >= cloud.scenario.operation_cap:
        raise ApiError(429, f"Too many operations are running on cluster {cluster.name}. Try again later.")


def begin(cloud: Cloud, cluster: Cluster, pool: str, kind: str, work: Callable[[], Awaitable[None]]) -> Json:
    name, number = f"operation-{time.time_ns() // 10**6}-{uuid.uuid4()}", number_of(cluster.project)
    operation: Json = {
        "name": name,
        "operationType": kind,
        "status": "RUNNING",
        "zone": cluster.location,
        "startTime": timestamp(),
        "selfLink": cluster.link(number, f"operations/{name}"),
        "targetLink": cluster.link(number, f"clusters/{cluster.name}" + (f"/nodePools/{pool}" if pool else "")),
    }

    async def run() -> None:
        failure = None
        try:
            await work()
        except ApiError as error:
            failure = error
        except Exception as error:
            failure = ApiError(500, explain(error))
            if not isinstance(error, ClusterError | ProgramError):
                raise
        finally:
            del cluster.running[pool]
            operation.update(status="DONE", endTime=timestamp())
            if failure:
                operation.update(error=failure.rpc(), statusMessage=failure.message)

    cluster.running[pool] = operation
    cloud.state(Operations)[f"projects/{cluster.project}/locations/{cluster.location}/operations/{name}"] = operation
    cloud.spawn(run())
    return operation | {"status": "PENDING"} if pool else operation


def explain(error: Exception) -> str:
    return f"The sandbox's control plane failed: {error or repr(error)}"
