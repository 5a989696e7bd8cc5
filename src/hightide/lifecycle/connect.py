"""Opening a run against Google Cloud, or against the sandbox."""

from hightide.cloud.cloud import Cloud
from hightide.cloud.connection import Connection, to_google
from hightide.cloud.google import Google
from hightide.cloud.storage import Storage
from hightide.lifecycle.run import Run
from hightide.local.sandbox import to_sandbox
from hightide.resources.graph import GraphInputs, build_graph
from hightide.spec.config import Config
from hightide.spec.loading import Loaded, Source, load
from hightide.spec.problems import InputError


def connect(sandbox: bool) -> Connection:
    return to_sandbox() if sandbox else to_google()


def read_config(source: Source, sandbox: bool) -> Loaded:
    """Makes no cloud call, unless the configuration is itself in a bucket."""

    def fetch(uri: str) -> bytes:
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        stored = bucket and name and Storage(Google(connect(sandbox)), None).read(bucket, name)
        if not stored:
            raise InputError(f"{uri}: no such object")
        return stored.content

    loaded = load(source, fetch)
    build_graph(loaded.config, GraphInputs())
    return loaded


def open_run(config: Config, sandbox: bool) -> Run:
    connect(sandbox).prepare(config.project, config)
    return Run(config, Cloud(connect(sandbox), config))
