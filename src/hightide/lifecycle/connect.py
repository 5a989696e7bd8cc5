"""Opening a run against Google Cloud, or against the sandbox."""

from collections.abc import Iterator
from dataclasses import replace

from hightide.cloud.cloud import Cloud
from hightide.cloud.connection import Connection, home, to_google, to_sandbox
from hightide.cloud.google import Google
from hightide.cloud.storage import Storage
from hightide.lifecycle.run import Run
from hightide.resources.fields import present
from hightide.resources.graph import Situation, build_graph
from hightide.sandbox import client
from hightide.spec.config import Config
from hightide.spec.loading import Loaded, Source, load
from hightide.spec.problems import InputError
from hightide.spec.reservations import ReservationPath
from hightide.spec.slices import Naming, slices
from hightide.spec.values import Json


def running_sandbox() -> client.Sandbox:
    return client.start(home())


def connect(sandbox: bool) -> Connection:
    return to_sandbox(running_sandbox()) if sandbox else to_google()


def read_config(source: Source, sandbox: bool) -> Loaded:
    """Makes no cloud call, unless the configuration is itself in a bucket."""

    def fetch(uri: str) -> bytes:
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        stored = bucket and name and Storage(Google(connect(sandbox)), None).read(bucket, name)
        if not stored:
            raise InputError(f"{uri}: no such object")
        return stored.content

    loaded = load(source, fetch)
    build_graph(loaded.config, Situation())
    return loaded


def open_run(config: Config, sandbox: bool) -> Run:
    if sandbox:
        running_sandbox().supply(config.project, list(_reservations(config)), existing=list(_existing(config)))
    return Run(config, Cloud(connect(sandbox), config))


def _reservations(config: Config) -> Iterator[Json]:
    """What the sandbox must hold for this configuration to work."""
    window = config.window
    future = ReservationPath.parse(window.future_reservation) if window and window.future_reservation else None
    wanted: dict[tuple[str | None, str], Json] = {}
    for one in slices(config, Naming()):
        if (path := one.reservation) is None:
            continue
        pool, hosts = one.pool, one.pool.max_nodes
        shape = {"machine_type": pool.machine_type, "gpu_type": pool.gpu_type, "local_ssds": pool.local_ssd_count}
        place = {"name": path.name, "project": path.project, "zone": one.zones[0], "gpus": pool.gpus or None}
        entry = wanted.setdefault((path.project, path.name), shape | place | {"hosts": 0, "sub_blocks": []})
        entry["hosts"] += hosts
        if path.block or pool.sub_blocks:
            block = path.block or f"{path.name}-block-0001"
            name = path.sub_block or f"{block}-subblock-{len(entry['sub_blocks']) + 1:04}"
            entry["sub_blocks"].append({"block": block, "name": name, "hosts": hosts})
    if future and wanted:
        named = replace(future, project=future.project or config.project)
        wanted.get((named.project, named.name), next(iter(wanted.values()))).update(
            future=True, future_name=future.name
        )
    yield from wanted.values()


def _existing(config: Config) -> Iterator[Json]:
    for one in sorted(build_graph(config, Situation()).values(), key=lambda one: one.kind != "network"):
        if one.attached:
            scope = "region" if one.location == config.region else "zone"
            entry: Json = {"kind": one.kind, "name": one.name, "project": getattr(one, "host_project", None)}
            entry |= {scope: one.location, "network": one.network}
            if (one.kind, one.name) == ("subnetwork", config.subnet_name):
                entry["secondary_ranges"] = dict.fromkeys([config.network.pods_range, config.network.services_range])
            yield present(**entry)
