"""Which Prefect server the command line uses."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from hightide.spec.loading import as_data
from hightide.state.stored import now
from tests.rig import config_of, record_of
from tests.sandbox.windows.rig import window_config

UNSET = {"PREFECT_API_URL": None, "PREFECT_API_AUTH_STRING": None}


@pytest.fixture
def laptop(tmp_path):
    """The environment of a user whose profile names the tests' server as the team's."""
    settings = "".join(f'{name} = "{os.environ[name]}"\n' for name in UNSET)
    (tmp_path / "profiles.toml").write_text(f'active = "team"\n[profiles.team]\n{settings}')
    return UNSET | {"PREFECT_PROFILES_PATH": str(tmp_path / "profiles.toml"), "HIGHTIDE_HOME": str(tmp_path / "home")}


def test_the_profiles_server_gets_the_run_and_no_local_one_starts(google, prefect, cli, laptop, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "sandbox").symlink_to(google.folder)
    config = json.dumps(as_data(config_of(name="profiled")))
    done = cli("down", config, "--sandbox", "--yes", env=laptop)
    assert done.returncode == 0, done.stderr
    assert prefect.latest_run("down")["name"] == "sandbox: profiled down"
    assert not (tmp_path / "home" / "prefect").exists()


def test_schedule_books_on_the_profiles_server(google, prefect, cli, laptop, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "sandbox").symlink_to(google.folder)
    config = window_config(starts_in=86400)
    done = cli("schedule", json.dumps(as_data(config)), "--sandbox", "--skip-preflight", env=laptop)
    assert "No worker" in done.stdout + done.stderr
    (window,) = record_of(config).windows.values()
    assert prefect.runs(window)["close"]["state_type"] == "SCHEDULED"
    assert not (tmp_path / "home" / "prefect").exists()


@pytest.mark.soak
def test_a_local_server_with_booked_runs_goes_before_the_profile(prefect, cli, laptop, tmp_path):
    start = now().replace(microsecond=0) + timedelta(days=1)
    times = "--start", start.isoformat(), "--end", (start + timedelta(days=1)).isoformat()
    try:
        assert cli("schedule", "tpu7x", "--sandbox", *times, env=laptop | {"PREFECT_API_URL": ""}).returncode == 3
        done = cli("unschedule", "example-project/tpu7x", "--sandbox", env=laptop)
        assert "Using the local Prefect server" in done.stderr
        with closing(sqlite3.connect(tmp_path / "home" / "prefect" / "prefect.db")) as database:
            states = database.execute("SELECT DISTINCT state_type FROM flow_run WHERE deployment_id IS NOT NULL")
            assert states.fetchall() == [("CANCELLED",)]
    finally:
        cli("sandbox", "stop", env=laptop)
        # The keeper stops its server once the folder is gone.
        shutil.rmtree(tmp_path / "home")
