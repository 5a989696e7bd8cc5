"""Workloads that have failed or cannot start."""

from collections.abc import Sequence

from hightide.checks.workloads import read_jobs
from hightide.planning.workloads import workloads_of
from hightide.session import Session
from hightide.spec.slices import Slice


def workload_problems(session: Session, slices: Sequence[Slice]) -> dict[str, str]:
    """Say, by the Job's name, what is wrong with the workloads on these slices and with those that name no pool.

    It raises CloudError if the cluster cannot be read.
    """
    names = workloads_of(session.config, slices)
    found = read_jobs(session.cloud, session.config.namespace) if names else {}
    ours = {name: job for name, job in found.items() if name in names and job.is_ours(session.cloud)}
    return {name: problem for name, job in ours.items() if (problem := job.problem)}
