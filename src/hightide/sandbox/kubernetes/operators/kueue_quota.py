"""Whether a Workload fits a ClusterQueue, for the stand-in Kueue. Amounts are thousandths."""

from collections import Counter
from collections.abc import Iterable, Mapping

from hightide.sandbox.kubernetes.api import Json
from hightide.sandbox.kubernetes.pods import quantity

Usage = Counter[tuple[str, str]]  # by flavor and resource


class NoRoom(Exception):
    """Why a Workload must wait."""


def usage(assignments: Iterable[Json]) -> Usage:
    used: Usage = Counter()
    for assignment in assignments:
        for resource, flavor in assignment.get("flavors", {}).items():
            used[flavor, resource] += _amount(assignment["resourceUsage"][resource])
    return used


def assign(pod_sets: list[Json], queue: Json, flavors: Mapping[str, Json], used: Usage) -> list[Json]:
    """Give every pod set the first flavors that match it and have room for all its pods, or raise NoRoom."""
    assignments: list[Json] = []
    groups = queue["spec"].get("resourceGroups", [])
    covered = {resource for group in groups for resource in group["coveredResources"]}
    for pod_set in pod_sets:
        pod = pod_set["template"]["spec"]
        asked = {name: amount * pod_set["count"] for name, amount in _requests(pod).items() if amount}
        asked |= {"pods": 1000 * pod_set["count"]} if "pods" in covered else {}
        if missing := sorted(asked.keys() - covered):
            raise NoRoom(f"resource {missing[0]} unavailable in ClusterQueue")
        chosen: dict[str, str] = {}
        for group in groups:
            if share := {name: amount for name, amount in asked.items() if name in group["coveredResources"]}:
                chosen |= dict.fromkeys(share, _first_fit(pod, share, group, flavors, used + usage(assignments)))
        amounts = {name: f"{amount}m" if amount % 1000 else str(amount // 1000) for name, amount in asked.items()}
        assignments.append(
            {"name": pod_set["name"], "count": pod_set["count"], "flavors": chosen, "resourceUsage": amounts}
        )
    return assignments


def _first_fit(pod: Json, asked: dict[str, int], group: Json, flavors: Mapping[str, Json], used: Usage) -> str:
    reasons = []
    for offer in group["flavors"]:
        name = str(offer["name"])
        free = {
            entry["name"]: _amount(entry["nominalQuota"]) - used[name, entry["name"]] for entry in offer["resources"]
        }
        if not _matches(pod, flavors[name].get("spec", {})):
            reasons.append(f"flavor {name} doesn't match node affinity")
        elif short := [resource for resource, amount in asked.items() if amount > free.get(resource, 0)]:
            reasons.append(f"insufficient unused quota for {short[0]} in flavor {name}")
        else:
            return name
    raise NoRoom(", ".join(reasons))


def _matches(pod: Json, flavor: Json) -> bool:
    """Whether a pod accepts a flavor's nodes. Only the labels that this flavor has are compared."""
    labels = flavor.get("nodeLabels", {})
    if any(labels.get(key, value) != value for key, value in pod.get("nodeSelector", {}).items()):
        return False
    required = pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return any(
        all(_holds(test, labels[test["key"]]) for test in term.get("matchExpressions", []) if test["key"] in labels)
        for term in required.get("nodeSelectorTerms") or [{}]
    )


def _holds(test: Json, value: str) -> bool:
    listed = value in test.get("values", [])
    return {"In": listed, "NotIn": not listed, "Exists": True}.get(test["operator"], False)


def _requests(pod: Json) -> Counter[str]:
    """What a pod template asks for. A limit without a request counts as one."""

    def of(container: Json) -> Counter[str]:
        resources = container.get("resources", {})
        asked = resources.get("limits", {}) | resources.get("requests", {})
        return Counter({name: _amount(amount) for name, amount in asked.items()})

    total: Counter[str] = sum(map(of, pod.get("containers", [])), Counter())
    for container in pod.get("initContainers", []):
        total = total + of(container) if container.get("restartPolicy") == "Always" else total | of(container)
    return total


def _amount(text: str | float) -> int:
    return round(quantity(str(text)) * 1000)
