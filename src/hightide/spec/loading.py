"""From what the user names, or pastes, to a configuration."""

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from ruamel.yaml import YAML

from hightide.spec.config import Config
from hightide.spec.document import Document, parse_document, parse_documents, read_bytes, read_document
from hightide.spec.model import unknown, validate
from hightide.spec.problems import InputError, Problem
from hightide.spec.software import is_kubernetes_object
from hightide.spec.values import Json


@dataclass(frozen=True)
class Source:
    config: str
    """A path, a `gs://` URI, a bundled name or YAML text."""
    deployment: Path | None = None
    """A blueprint's deployment file."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """A blueprint's variables, as typed."""
    window: Mapping[str, str] = field(default_factory=dict)
    """Keys of `window` that flags gave."""


@dataclass(frozen=True)
class Loaded:
    config: Config
    warnings: list[Problem] = field(default_factory=list)


def bundled() -> dict[str, Path]:
    folder = Path(str(resources.files("hightide.configs")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load(source: Source, fetch: Callable[[str], bytes] | None = None) -> Loaded:
    document, folder = _document(source.config, fetch)
    data = document.data
    if isinstance(data, dict) and data.keys() & {"blueprint_name", "deployment_groups", "blueprint"}:
        # The HCL parser is slow to import, and most files do not need it.
        from hightide.spec.blueprint.reader import read_blueprint

        config, warnings = read_blueprint(document, folder, source.deployment, source.variables)
    elif source.deployment or source.variables:
        raise InputError(f"{document.file} is not a blueprint, so it takes neither --deployment nor --vars")
    else:
        config, warnings = validate(Config, with_files(document, folder)), []
    return Loaded(_with_window(config, source.window), warnings)


def as_data(config: Config) -> Json:
    """The shortest data that reads back as this configuration."""
    return config.model_dump(mode="json", exclude_defaults=True)


def to_yaml(data: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.dump(data, text)
    return text.getvalue()


def read_objects(content: bytes | str, file: str) -> list[Json]:
    """The Kubernetes objects of a manifest."""
    objects: list[Json] = []
    for document in parse_documents(content, file):
        is_list = isinstance(document.data, dict) and document.data.get("kind") == "List"
        items = document.data.get("items") if is_list else [document.data]
        if not isinstance(items, list) or not all(map(is_kubernetes_object, items)):
            raise InputError([document.problem((), "an object needs `apiVersion`, `kind` and `metadata.name`")])
        objects += items
    return objects


def with_files(document: Document, folder: Path) -> Document:
    """Reads in the files that a configuration names, so that it means the same on any worker."""
    data = document.data if isinstance(document.data, dict) else {}
    steps = data.get("install")
    charts = data["addons"].get("charts") if isinstance(data.get("addons"), dict) else None
    for entry in [*(steps if isinstance(steps, list) else []), *(charts.values() if isinstance(charts, dict) else [])]:
        match entry:
            case {"file": str(file)} if "objects" not in entry:
                entry["objects"] = read_objects(read_bytes(folder / file), str(folder / file))
                del entry["file"]
            case {"chart": str(chart)} if chart.startswith("."):
                entry["chart"] = str((folder / chart).resolve())
    return document


def _document(config: str, fetch: Callable[[str], bytes] | None) -> tuple[Document, Path]:
    if config.startswith("gs://") and fetch:
        return parse_document(fetch(config), config), Path.cwd()
    if "\n" in config or config.lstrip().startswith("{"):
        return parse_document(config, "config"), Path.cwd()
    # Unlike Path, os.path answers False for a name that is too long. A pipe counts as a file.
    if os.path.exists(config) and not os.path.isdir(config):  # noqa: PTH110, PTH112
        path = Path(config)
    elif config in bundled():
        path = bundled()[config]
    else:
        raise InputError(f"{config}: no such file, and {unknown('bundled configuration', config, bundled())}")
    return read_document(path), path.parent


def _with_window(config: Config, flags: Mapping[str, str]) -> Config:
    if not flags:
        return config
    data = as_data(config)
    times = {"future_reservation", "start", "end", "cron", "duration", "timezone"}
    kept = {key: value for key, value in data.get("window", {}).items() if not (key in times and times & flags.keys())}
    try:
        return validate(Config, Document("", data | {"window": kept | dict(flags)}))
    except InputError as error:
        raise InputError(Problem(problem.message) for problem in error.problems) from None
