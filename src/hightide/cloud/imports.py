"""Importing one of Compute Engine's clients without the other hundred, which take half a second and 35 MB."""

import importlib
import importlib.util
import re
import sys
import threading
from typing import Any

from hightide.cloud.apis import Api

_importing = threading.Lock()


def client_class(api: Api) -> Any:
    if api.service != "compute":
        return getattr(importlib.import_module(api.module), api.client)
    service = re.sub(r"\B([A-Z])", r"_\1", api.client.removesuffix("Client")).lower()
    with _importing:
        _defer(api.module)
        return getattr(importlib.import_module(f"{api.module}.services.{service}"), api.client)


def _defer(name: str) -> None:
    """Enters a package without running its `__init__` until somebody asks it for a class."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        return
    package = sys.modules[name] = importlib.util.module_from_spec(spec)

    def complete(attribute: str) -> Any:
        if attribute.islower():
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = complete
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, package)
