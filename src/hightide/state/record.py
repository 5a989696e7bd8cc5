"""The record: what hightide remembers of a cluster between runs. The cloud stays the truth about what exists."""

from datetime import datetime
from itertools import chain

from pydantic import Field

from hightide.spec.config import Config
from hightide.spec.values import Json
from hightide.state.checks import Verdict
from hightide.state.jobs import JobRecord
from hightide.state.stored import Stored
from hightide.state.windows import Choice, Recurrence, WindowRecord

FORMAT = 2
USER, CLUSTER = "user", "(cluster)"


class Created(Stored):
    """Enough of a resource to find and remove it after it has left the configuration."""

    kind: str
    name: str
    location: str = ""
    body: Json = Field(default_factory=dict)


class Release(Stored):
    """A slice that is open for work, and its share of the queue's quota."""

    flavor: str
    quota: dict[str, int]


class Record(Stored):
    format: int = FORMAT
    revisions: list[str] = Field(default_factory=list)
    """Tokens of the latest writes, by which a writer recognises one whose reply was lost."""
    config: Json | None = None
    cluster_ids: list[str] = Field(default_factory=list)
    created: dict[str, Created] = Field(default_factory=dict)
    sub_blocks: dict[str, dict[str, str]] = Field(default_factory=dict)
    choices: dict[str, Choice] = Field(default_factory=dict)
    """By node pool with a fallback."""
    verdicts: dict[str, Verdict] = Field(default_factory=dict)
    released: dict[str, Release] = Field(default_factory=dict)
    windows: dict[str, WindowRecord] = Field(default_factory=dict)
    recurrences: dict[str, Recurrence] = Field(default_factory=dict)
    owners: dict[str, str] = Field(default_factory=dict)
    """By node pool, the id of its window, or USER. The key CLUSTER stands for the cluster and its system pool."""
    jobs: dict[str, JobRecord] = Field(default_factory=dict)
    """By the name of its Job or JobSet. They outlast the cluster, so that a later window goes on with them."""

    @property
    def unfinished(self) -> list[WindowRecord]:
        """The windows that are neither closed nor cancelled, the earliest first."""
        return sorted((window for window in self.windows.values() if window.is_unfinished), key=lambda one: one.start)

    def owner_of(self, node_pool: str, label: str = "") -> str:
        """Return a pool's owner: by the record, or else by the label that it was created with, or else the user."""
        owner = self.owners.get(node_pool, label)
        return owner if owner in self.windows and self.windows[owner].is_unfinished else USER

    def pools_of(self, owner: str) -> list[str]:
        return [name for name in self.owners if self.owner_of(name) == owner]

    def current_window(self, config: Config, now: datetime) -> WindowRecord | None:
        """Return the staged or open window that the configuration names, or else the earliest one."""
        sources = config.window.sources if config.window else []
        current = [window for window in self.unfinished if window.is_live(now) or window.is_under_way(now)]
        return next(chain((window for window in current if window.source in sources), current), None)

    def remember_clusters(self, ids: set[str]) -> None:
        """Keep the ids of the latest clusters, after which GKE names what it leaves behind."""
        self.cluster_ids = [*self.cluster_ids, *sorted(ids - set(self.cluster_ids))][-10:]

    def forget_slice(self, name: str) -> None:
        self.created.pop(f"node_pool/{name}", None)
        self.verdicts.pop(f"slice/{name}", None)
        self.released.pop(name, None)
        self.choices.pop(name, None)
