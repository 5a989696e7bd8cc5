"""A container's variables and files from Secrets, ConfigMaps and the downward API."""

import base64
from pathlib import Path

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.pods import Pod

KINDS = {"secret": "Secret", "configMap": "ConfigMap"}
TOKEN_VOLUME = "kube-api-access-"  # It stays empty: no pod can reach the API server.


class Missing(Exception):
    """A Secret, a ConfigMap or one of their keys does not exist."""


async def read_variables(api: Api, pod: Pod) -> None:
    """Fetch the values that the container's `env` and `envFrom` refer to, or raise Missing."""
    for source in pod.container.get("envFrom", []):
        for kind in KINDS:
            if reference := source.get(f"{kind}Ref"):
                for key, value in (await _data(api, pod, kind, reference)).items():
                    pod.imported[source.get("prefix", "") + key] = value.decode(errors="replace")
    for variable in pod.container.get("env", []):
        for kind in KINDS:
            if reference := variable.get("valueFrom", {}).get(f"{kind}KeyRef"):
                data = await _data(api, pod, kind, reference)
                if _has(data, reference["key"], pod, kind, reference):
                    pod.referenced[variable["name"]] = data[reference["key"]].decode(errors="replace")


def is_projected(volume: Json) -> bool:
    """Whether the kubelet writes this volume's files."""
    return bool(volume.keys() & {*KINDS, "downwardAPI", "projected"}) and not volume["name"].startswith(TOKEN_VOLUME)


async def project(api: Api, pod: Pod, volume: Json, folder: Path) -> None:
    """Bring a projected volume's files up to date, or raise Missing."""
    projected = volume.get("projected", {})
    files: dict[Path, tuple[bytes, int]] = {}
    for source in projected.get("sources", [volume]):
        for kind in source.keys() & {*KINDS, "downwardAPI"}:
            mode = source[kind].get("defaultMode", projected.get("defaultMode", 0o644))
            for item, content in await _contents(api, pod, kind, source[kind]):
                files[folder / item["path"]] = content, item.get("mode", mode)
    for stale in {path for path in folder.rglob("*") if path.is_file()} - files.keys():
        stale.unlink()
    for path, (content, mode) in files.items():
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = folder.with_name(f"{folder.name}.new")
            draft.write_bytes(content)
            draft.chmod(mode | 0o400)
            draft.rename(path)


async def _contents(api: Api, pod: Pod, kind: str, source: Json) -> list[tuple[Json, bytes]]:
    if kind == "downwardAPI":
        return [(item, pod.downward(item).encode()) for item in source.get("items", [])]
    reference = {"name": source.get("secretName")} | source
    data = await _data(api, pod, kind, reference)
    items = source.get("items") or [{"key": key, "path": key} for key in data]
    return [(item, data[item["key"]]) for item in items if _has(data, item["key"], pod, kind, reference)]


async def _data(api: Api, pod: Pod, kind: str, reference: Json) -> dict[str, bytes]:
    found = await api.get(f"/api/v1/namespaces/{pod.namespace}/{kind.lower()}s/{reference['name']}")
    if not found and not reference.get("optional"):
        raise Missing(f'{kind.lower()} "{reference["name"]}" not found')
    plain, encoded = (
        ({}, found.get("data", {})) if kind == "secret" else (found.get("data", {}), found.get("binaryData", {}))
    )
    return {key: text.encode() for key, text in plain.items()} | {
        key: base64.b64decode(text) for key, text in encoded.items()
    }


def _has(data: dict[str, bytes], key: str, pod: Pod, kind: str, reference: Json) -> bool:
    if key not in data and not reference.get("optional"):
        raise Missing(f"couldn't find key {key} in {KINDS[kind]} {pod.namespace}/{reference['name']}")
    return key in data
