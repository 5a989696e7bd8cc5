"""GKE's graceful termination, without which pods get no SIGTERM before host maintenance."""

import io
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Conflict
from hightide.resources.base import Change
from hightide.resources.fields import Difference, at
from hightide.resources.kubernetes_object import KubernetesObject, manifest
from hightide.spec.config import Config
from hightide.spec.values import Json

FILE, SETTING = "maintenance-experience.yaml", "gracefulTermination"
CONFIG_MAP = manifest("v1", "ConfigMap", "gke-disruption-handling", "kube-system", data={FILE: f"{SETTING}: true\n"})


def settings_in(config_map: Json | None) -> Json | None:
    """Return the settings in the ConfigMap, or None if they are not a YAML mapping."""
    with suppress(YAMLError):
        settings = YAML().load(at(config_map, "data", {}).get(FILE, ""))
        return {} if settings is None else settings if isinstance(settings, dict) else None
    return None


@dataclass(frozen=True)
class GracefulTermination(KubernetesObject):
    """One setting in a ConfigMap that others may have written. Whatever they have set stays, even `false`."""

    @classmethod
    def for_cluster(cls, config: Config) -> list[Self]:
        is_wanted = not config.cluster.existing and any(pool.resource for pool in config.pools)
        return [cls.of(config, CONFIG_MAP)] if is_wanted else []

    def observe(self, cloud: Cloud) -> Json:
        # A cluster without the ConfigMap is whole, and only has the setting off.
        return super().observe(cloud) or self.identity

    def is_ours(self, cloud: Cloud, seen: Json) -> bool:
        return True

    def reason_to_keep(self, cloud: Cloud, seen: Json) -> str:
        return "it is a setting of the cluster"

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        settings = settings_in(seen)
        if settings is None or SETTING in settings:
            return []
        return [Change([Difference(SETTING, False, True)], lambda: self._turn_on(cloud, seen, settings))]

    def confirm(self, cloud: Cloud) -> str:
        is_on = (settings_in(self.observe(cloud)) or {}).get(SETTING) is True
        return "" if is_on else f"someone else has written it without `{SETTING}: true`, and it is left as it is"

    def _turn_on(self, cloud: Cloud, seen: Json, settings: Json) -> None:
        # Whoever writes it at the same time wins, and the next look sees what they wrote.
        with suppress(Conflict):
            if version := seen["metadata"].get("resourceVersion"):
                settings[SETTING] = True
                YAML().dump(settings, text := io.StringIO())
                cloud.kubernetes.patch(
                    seen, {"metadata": {"resourceVersion": version}, "data": {FILE: text.getvalue()}}
                )
            else:
                cloud.kubernetes.create(self.body)
