"""PROJECT/NAME and `list`: a cluster is found without its file."""

import asyncio
import json

import pytest

from hightide.lookup import read_config
from hightide.reporting.clusters import list_project
from hightide.session import connect
from hightide.spec.loading import Source, as_data
from hightide.spec.problems import InputError
from tests.inside import bare_cluster
from tests.rig import config_of, down, session_of
from tests.sandbox.windows.rig import book, window_config


def find(name):
    return read_config(Source(name), lambda: connect(sandbox=True)).config


def listed():
    found = asyncio.run(list_project(connect(sandbox=True), "example-project"))
    return {one.name: (one.status, len(one.windows)) for one in found.clusters}


def test_clusters_that_are_up_booked_or_down_are_found_whatever_their_state_bucket(sandbox):
    plain, custom = config_of(name="plain", pools=[]), config_of(name="custom", pools=[], state_bucket="team-state")
    booked = window_config(starts_in=7200, name="booked", state_bucket="team-state")
    assert listed() == {}
    sandbox.play({"kubernetes": False})
    bare_cluster(plain)
    down(plain, evict=True)
    sandbox.play({"kubernetes": True})
    bare_cluster(custom)
    book(booked)
    for config in plain, custom, booked:
        assert find(f"example-project/{config.name}\n") == config
    assert listed() == {"plain": ("down", 0), "custom": ("partial", 0), "booked": ("down", 1)}


def test_an_unknown_name_gets_the_nearest_one(google):
    book(window_config(starts_in=7200, name="llm-run"))
    with pytest.raises(InputError, match=r"no such file.*`llm-run`"):
        find("example-project/llm-rn")


def test_a_file_of_that_name_wins(google, tmp_path, monkeypatch):
    book(window_config(starts_in=7200))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example-project").mkdir()
    (tmp_path / "example-project" / "test").write_text(json.dumps(as_data(config_of(name="from-file"))))
    assert find("example-project/test").name == "from-file"


def test_of_two_records_the_running_clusters_counts_and_otherwise_the_user_is_asked(google):
    old, new = (config_of(pools=[], state_bucket=bucket) for bucket in ("old-state", "new-state"))
    bare_cluster(old)
    down(old, evict=True)
    bare_cluster(new)
    assert find("example-project/test") == new
    down(new, evict=True)
    with pytest.raises(InputError, match="has a record in each of"):
        find("example-project/test")


def test_a_cluster_whose_record_is_lost_is_listed_as_unknown(google):
    bare_cluster(config := config_of(pools=[]))
    session = session_of(config)
    session.cloud.storage.write(session.state.bucket, f"{session.state.folder}/record.json", "{}")
    assert listed() == {"test": ("unknown", 0)}
    with pytest.raises(InputError, match="Give its file"):
        find("example-project/test")
