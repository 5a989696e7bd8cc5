"""Views of the whole sandbox, for people and tests."""

import json
from pathlib import Path
from typing import Any

from hightide.sandbox.google.cloud import Cloud, Resource
from hightide.sandbox.google.gke import clusters_of
from hightide.sandbox.google.values import Json

_VOLATILE = {
    *("id", "uid", "uniqueId", "oauth2ClientId", "selfLinkWithId"),
    *("etag", "fingerprint", "labelFingerprint", "resourceVersion", "metageneration"),
    *("createTime", "updateTime", "creationTimestamp", "timeCreated", "updated"),
    *("endpoint", "publicEndpoint", "clusterCaCertificate", "ipAddresses", "reservedIpRange", "mountPoint"),
}
_IN_ORDER_OF_ARRIVAL = {"nodePools", "instanceGroupUrls", "subnetworks", "peerings"}


def inventory(cloud: Cloud) -> list[Json]:
    found = sorted((resource.kind, resource.name) for resource in cloud.everything() if resource.listed)
    return [{"kind": kind, "name": name} for kind, name in found]


def snapshot(cloud: Cloud, *, stable: bool) -> Json:
    entries = {resource.path: _entry(resource) for resource in cloud.everything()}
    for path, policy in cloud.policies.items():
        if policy.get("bindings"):
            entries.setdefault(path, {"kind": "project", "name": path.removeprefix("projects/")})["policy"] = policy
    if not stable:
        return entries
    text = json.dumps(_without_volatile(entries))
    for cluster in clusters_of(cloud):  # GKE puts the start of a cluster's id in the names of what it makes.
        text = text.replace(cluster.short_id, "ID")
    return dict(json.loads(text))


def _entry(resource: Resource) -> Json:
    entry = {"kind": resource.kind, "name": resource.name, "body": resource.view()}
    contents = resource.contents()
    return entry if contents is None else entry | {"objects": contents}


def _without_volatile(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: _without_volatile(item) for key, item in value.items() if key not in _VOLATILE}
        return kept | {key: sorted(kept[key], key=json.dumps) for key in _IN_ORDER_OF_ARRIVAL & kept.keys()}
    return [_without_volatile(item) for item in value] if isinstance(value, list) else value


def kubeconfig(cloud: Cloud, folder: Path) -> Path:
    servers = {
        f"gke_{cluster.project}_{cluster.location}_{cluster.name}": f"https://{cluster.inside.endpoint}"
        for cluster in clusters_of(cloud)
        if cluster.body["status"] in ("RUNNING", "RECONCILING")
    }
    authority = {"certificate-authority-data": cloud.authority.encoded}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server} | authority} for name, server in servers.items()],
        "users": [{"name": "sandbox", "user": {"token": cloud.tokens.secret}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": "sandbox"}} for name in servers],
        "current-context": next(reversed(servers), ""),
    }
    path = folder / "kubeconfig"
    path.write_text(json.dumps(config, indent=2))
    return path
