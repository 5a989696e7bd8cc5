"""Entries of `install` whose pods ask for accelerators, and so must leave them to the checks first."""

from dataclasses import replace

from hightide.resources.graph import Graph, dependants
from hightide.resources.kubernetes_object import KubernetesObject

_ACCELERATORS = ("google.com/tpu", "nvidia.com/gpu")


def asks_for_accelerators(body: object) -> bool:
    """Look anywhere in an object or in a chart's values, since each kind keeps its pods in a place of its own."""
    match body:
        case {"resourceClaims": [_, *_]}:
            return True
        case dict():
            amounts = [body[key] for key in ("limits", "requests") if isinstance(body.get(key), dict)]
            asks = any(amount.get(name) not in (None, 0, "0") for amount in amounts for name in _ACCELERATORS)
            return asks or any(map(asks_for_accelerators, body.values()))
        case list():
            return any(map(asks_for_accelerators, body))
    return False


def after_checks(graph: Graph) -> set[str]:
    """Return the keys of the entries that ask for accelerators, and of those that need them."""
    return dependants(graph, _asking(graph))


def without_waiting_for_jobs(graph: Graph) -> Graph:
    """Let entries pass an earlier object that asks for accelerators: one may be the driver that the checks need.

    A chart keeps its place, as what follows may need its CRDs.
    """
    jobs = {key for key in _asking(graph) if isinstance(graph[key], KubernetesObject)}
    result: Graph = {}
    for key, resource in graph.items():
        needs = (found for need in resource.needs for found in (result[need].needs if need in jobs else [need]))
        result[key] = replace(resource, needs=tuple(dict.fromkeys(needs))) if jobs else resource
    return result


def _asking(graph: Graph) -> set[str]:
    return {key for key, resource in graph.items() if resource.is_installed and asks_for_accelerators(resource.body)}
