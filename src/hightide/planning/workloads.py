"""The Jobs and JobSets that a configuration's jobs stand for, and how those in the cluster differ from them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from hightide.checks.workloads import LAUNCH_KEY, NODES_KEY, SETTINGS_KEY, WINDOW_KEY, LiveJob
from hightide.resources.fast_network import as_written
from hightide.resources.fields import Difference, at, differences, merged
from hightide.resources.jobs import grace_of, job_name, job_template, secret_values, users_command, workload
from hightide.resources.jobsets import jobset, jobset_name
from hightide.resources.pods import CONTAINER, VALIDATED_LABEL
from hightide.spec.config import Config, digest
from hightide.spec.secrets import HIDDEN, masked
from hightide.spec.slices import Slice
from hightide.spec.software import Job
from hightide.spec.values import Json

# These say how a job is looked after, so a change of one stops no pod.
_NO_EDIT = {"timeout", "secrets", "min_slices", "restarts", "checkpoints", "stall_after", "step_pattern"}


@dataclass(frozen=True)
class Unit:
    """One JobSet, or one Job of a job that has no `slices`."""

    name: str
    config: Config
    job: Job
    slices: tuple[Slice, ...]
    """Those that it may run on."""

    @property
    def is_jobset(self) -> bool:
        return self.job.slices is not None

    @property
    def title(self) -> str:
        return f"the {'JobSet' if self.is_jobset else 'Job'} {self.name}"

    @property
    def grace(self) -> timedelta:
        """How long its pods may take to end after SIGTERM."""
        own = self.job.extra.get("terminationGracePeriodSeconds")
        return timedelta(seconds=own) if isinstance(own, int) else grace_of(self.config)

    @property
    def most(self) -> int:
        return self.job.slices if isinstance(self.job.slices, int) else len(self.slices)

    @property
    def least(self) -> int:
        return self.job.min_slices or self.most

    @property
    def needs_checked_nodes(self) -> bool:
        """A pool that scales gets nodes only for a pod that waits, and a CPU pool has no device to check."""
        return any(slice_.pool.is_paid_capacity and not slice_.pool.scales for slice_ in self.slices)

    @cached_property
    def settings(self) -> str:
        """A digest of the job's own entry. Webhooks add to a Job, and a pool that grows must not stop it."""
        settings = self.job.model_dump(mode="json", exclude_defaults=True, exclude=_NO_EDIT)
        if secret := secret_values(self.config, self.job):
            # Pods get a secret's new value when they next start, so only the variables' names count.
            settings["env"] = self.job.env | dict.fromkeys(secret, HIDDEN)
        return digest(json.dumps(settings, sort_keys=True), 16)

    def manifests(self, launch: int, nodes: Mapping[str, str], window: str, restarts: int) -> list[Json]:
        """Return the objects of a launch on the slices in `nodes`. They say what they are for, as the record does."""
        job = self.job.model_copy(update={"restarts": restarts})
        chosen = [slice_ for slice_ in self.slices if slice_.name in nodes]
        selector = {"nodeSelector": {VALIDATED_LABEL: "true"}} if self.needs_checked_nodes else {}
        pod = {"metadata": {"labels": {LAUNCH_KEY: str(launch)}}, "spec": selector}
        *others, body = (
            [jobset(self.config, job, chosen, launch, pod)]
            if self.is_jobset
            else workload(self.config, job, next(iter(chosen), None), pod)
        )
        notes = {
            LAUNCH_KEY: str(launch),
            NODES_KEY: json.dumps(nodes),
            WINDOW_KEY: window,
            SETTINGS_KEY: self.settings,
        }
        return [*others, merged(body, {"metadata": {"annotations": notes}})]

    def edits(self, live: LiveJob) -> list[Difference]:
        """Say how the job's entry has changed since this Job or JobSet was made."""
        if live.settings == self.settings:
            return []
        job, pod = self.job, live.template
        old: Json = _container(pod) | {"command": users_command(_container(pod).get("command", []))}
        # The user did not write the network's variables, and a job that runs without them goes on as it is.
        written = job.model_copy(update={"fast_network": False})
        new = _container(job_template(self.config, written, next(iter(self.slices), None)))
        edits = [
            Difference(key, masked(old.get(key)), masked(new.get(key)))
            for key in ("image", "command")
            if (old.get(key) or None) != new.get(key)
        ]
        had = {one["name"]: one for one in _container(pod).get("env", [])}
        # A Job keeps running if a variable that it holds in clear has since moved to its Secret.
        if any(
            one["name"] not in had or ("value" in one and one["value"] != as_written(had[one["name"]], one["value"]))
            for one in new.get("env", [])
        ):
            # The values may be secrets.
            edits.append(Difference("env", "…", "…"))
        edits += differences(job.node_selector, at(pod, "spec.nodeSelector"), "node_selector")
        edits += differences(job.labels, at(pod, "metadata.labels"), "labels")
        if job.pods and job.pods != live.size:
            edits.append(Difference("pods", live.size, job.pods))
        return edits or ([Difference("settings", live.settings, self.settings)] if live.settings else [])


def _container(pod: Json) -> Json:
    return next((one for one in at(pod, "spec.containers", []) if one["name"] == CONTAINER), {})


def units_of(config: Config, slices: Sequence[Slice]) -> list[Unit]:
    """List the Jobs and JobSets of the workloads and the manual jobs."""
    units = []
    for job in (job for job in config.jobs if job.run != "check"):
        on = tuple(slice_ for slice_ in slices if slice_.pool.name == job.pool)
        if job.pool is None:
            units.append(Unit(job_name(config, job, None), config, job, ()))
        elif not job.slices:
            units += [Unit(job_name(config, job, slice_), config, job, (slice_,)) for slice_ in on]
        elif on:
            units.append(Unit(jobset_name(config, job), config, job, on))
    return units
