"""Records keep opening. `records/` has one that a real run wrote in each format; never edit or remove those."""

import asyncio
import json
from pathlib import Path

import pytest

from hightide.flows.closing import close_overdue
from hightide.planning.inputs import graph_inputs
from hightide.resources.fields import differences
from hightide.resources.graph import build_graph
from hightide.resources.inventory import as_created, from_created
from hightide.spec.config import Config
from hightide.state.record import FORMAT
from hightide.state.store import NewerRecord, parse_record
from hightide.state.stored import now
from tests import rig
from tests.sandbox.reliability.harness import COMMANDS, Wire, empty, finish

every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def sample(number):
    return Path(__file__).with_name("records").joinpath(f"format-{number}.json").read_bytes()


def opened(number):
    return parse_record(sample(number), now(), lambda name: None)


def store(config, content):
    session = rig.session_of(config)
    session.cloud.storage.write(session.state.bucket, f"{session.state.folder}/record.json", content)


def stored(config):
    session = rig.session_of(config)
    return json.loads(session.cloud.storage.read(session.state.bucket, f"{session.state.folder}/record.json").content)


@every_format
def test_a_sample_opens_with_nothing_lost(number):
    record, written = opened(number), json.loads(sample(number))
    assert written.pop("format") == number
    assert all(getattr(record, part) for part in ("created", "cluster_ids", "verdicts", "released", "windows"))
    assert not record.model_extra
    dumped = record.model_dump(mode="json")
    for key, window in written["windows"].items():
        # A migration may add events.
        events = window.pop("timeline")
        assert [event for event in dumped["windows"][key]["timeline"] if event in events] == events
    assert list(differences(written, dumped)) == []


@every_format
def test_todays_graph_knows_each_resource_by_the_key_that_a_sample_has(number):
    """Under a new key, the next `up` would remove the resource as no longer configured."""
    record = opened(number)
    config, (window,) = Config.model_validate(record.config), record.windows.values()
    graph = build_graph(config, graph_inputs(record, config, window))
    assert {"iam_grant", "node_pool", "helm_release"} <= {one.kind for one in record.created.values()}
    for key, created in record.created.items():
        assert from_created(created).key == key
        assert as_created(graph[key]) == created


@every_format
def test_a_teardown_goes_by_a_sample_and_keeps_fields_that_it_does_not_know(google, number):
    written = json.loads(sample(number))
    config = Config.model_validate(written["config"] | {"window": None})
    empty(google)
    finish(config, "up")
    store(config, json.dumps(written | {"from_a_later_release": [1]}))
    finish(config, "down")
    assert rig.kinds(google) == {"bucket"}
    assert {one["kind"] for one in stored(config)["created"].values()} == {"bucket"}
    assert stored(config)["from_a_later_release"] == [1]


def test_a_newer_format_is_refused_before_any_write(google):
    config, newer = rig.config_of(pools=[]), {"format": FORMAT + 1, "created": "in some other shape"}
    empty(google)
    finish(config, "up")
    store(config, json.dumps(newer))
    earlier = rig.writes(google.requests())
    for command in COMMANDS.values():
        with pytest.raises(NewerRecord, match=f"format {FORMAT + 1}.* up to {FORMAT}. Upgrade hightide"):
            Wire(rig.session_of(config)).play(command)
    assert (rig.writes(google.requests()), stored(config)) == (earlier, newer)
    assert not rig.session_of(config).state.lock("test").is_held()


@pytest.mark.parametrize("lost", [False, True])
def test_a_window_of_format_1_is_closed_with_or_without_its_record(google, lost):
    objects = json.loads(Path(__file__).with_name("records").joinpath("format-1-open.json").read_text())
    config = Config.model_validate(objects["record.json"]["config"] | {"window": None})
    empty(google)
    finish(config, "up")
    session = rig.session_of(config)
    session.cloud.storage.delete(session.state.bucket, f"{session.state.folder}/record.json")
    for name, content in objects.items():
        if not (lost and name == "record.json"):
            # The sample's window is moved into the past, whenever this runs.
            text = json.dumps(content).replace("2026-12-29T", "2026-12-01T")
            session.cloud.storage.write(session.state.bucket, f"{session.state.folder}/{name}", text)
    assert session.state.commit(lambda record: None).format == FORMAT
    assert asyncio.run(close_overdue(session)).status == "down"
    assert rig.kinds(google) == {"bucket", "service_account"}
    assert [window["state"] for window in stored(config)["windows"].values()] == ["closed"]
