"""The user's own manifests, charts and jobs."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from hightide.spec.addons import Chart, Url
from hightide.spec.model import Model, Rules
from hightide.spec.secrets import SecretVersion
from hightide.spec.values import (
    CHOICE,
    Count,
    Duration,
    Freeform,
    Image,
    LabelKey,
    LabelValue,
    Name,
    Positive,
    ShortName,
    Text,
    as_choice,
    matching,
    parse_duration,
)

Variable = Annotated[Text, matching(r"[-._A-Za-z][-.\w]*", "the name of a variable, such as `HF_TOKEN`")]
MAXTEXT_STEP = r"completed step: (\d+)"


def _slice_count(value: object) -> object:
    text = str(as_choice(value))
    if text != "all" and not re.fullmatch(r"[1-9]\d{0,3}", text, re.ASCII):
        raise ValueError("must be `all` or a number of slices")
    return text if text == "all" else int(text)


def _step_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"must be a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(r"must have exactly one group, around the step's number, as in `step (\d+)`")
    return pattern


class Install(Chart):
    name: ShortName
    """The step's name, and the Helm release's."""
    namespace: Name | None = None
    """For the release, or for objects that name none; by default the configuration's."""
    objects: list[Freeform] = Field(default_factory=list)
    """Kubernetes objects."""
    file: Text | None = None
    """A YAML file of objects, relative to the configuration. It is read into `objects`."""
    url: Url | None = None
    """The address of a YAML file of objects, fetched when it is applied."""

    def broken_rules(self) -> Rules:
        if sum(map(bool, (self.chart, self.objects, self.file, self.url))) != 1:
            yield "name", "an entry needs exactly one of `chart`, `objects`, `file` and `url`"
        for index, item in enumerate(self.objects):
            if not is_kubernetes_object(item):
                yield ("objects", index), "an object needs `apiVersion`, `kind` and `metadata.name`"


def is_kubernetes_object(item: object) -> bool:
    match item:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": str()}}:
            return True
    return False


class Job(Model):
    name: ShortName
    """The name of its JobSet, or the start of its Jobs' names."""
    run: Annotated[Literal["check", "workload", "manual"], CHOICE] = "check"
    """`check` validates each slice; `workload` starts once its slices pass; `manual` waits for `job submit`."""
    image: Image
    """The container image."""
    command: list[Text] = Field(default_factory=list)
    """The program and its arguments. No shell reads them. Except in a check, the image needs `/bin/sh`."""
    pool: ShortName | None = None
    """The pool to run on, which sets selectors, tolerations and chip counts; by default any CPU node."""
    slices: Annotated[Literal["all"] | int, BeforeValidator(_slice_count)] | None = None
    """Makes it one job over this many of the pool's slices, or `all`. By default each slice runs a job of its own."""
    min_slices: Positive | None = None
    """Go on with as few as this while a slice is repaired, and grow back after a checkpoint."""
    restarts: Annotated[Count, Field(le=1000)] = 3
    """How often in a window it is restarted after failing or hanging. A dead slice or a notice costs no restart."""
    checkpoints: Annotated[Text, matching(r"(/|gs://)[^\x00-\x1f]+", "an absolute path or a gs:// URI")] | None = None
    """The folder of its Orbax steps: a path on a bucket volume, or a gs:// URI."""
    stall_after: Duration | None = None
    """A job that logs no new step for this long, counted from its start, is restarted."""
    step_pattern: Annotated[Text, AfterValidator(_step_pattern)] = MAXTEXT_STEP
    """Finds the step's number in the log of its first host. The default fits MaxText."""
    volumes: list[ShortName] | None = None
    """By default every shared volume."""
    env: dict[str, Text] = Field(default_factory=dict)
    """Environment variables."""
    secrets: dict[Variable, SecretVersion] = Field(default_factory=dict)
    """Variables whose values come from Secret Manager, such as `HF_TOKEN: projects/PROJECT/secrets/hf`."""
    pods: Positive | None = None
    """By default one per node of the slice."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels that its nodes must have, besides the pool's."""
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels of its pods."""
    annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    """Annotations of its pods."""
    fast_network: bool = True
    """Turn it off to leave the extra NICs and the NCCL plug-in out of its pods."""
    timeout: Duration = parse_duration("30m")
    """How long it may take as a check."""
    extra: Freeform = Field(default_factory=dict)
    """Further fields of the pod's spec, merged in. Lists of named entries are merged by name."""

    def broken_rules(self) -> Rules:
        for name in self.secrets.keys() & self.env.keys():
            yield ("secrets", name), "is also under `env`; remove it there"
