"""What an earlier release booked is carried out by this one. The release's own code is taken from git's history."""

import json
import os
import subprocess
import sys

import pytest

from hightide.spec.loading import as_data
from tests.rig import REPOSITORY, kinds, record_of
from tests.sandbox.windows.rig import OUTLIVE_A_CLOSE, RESERVED, window_config

RELEASES = ["cca6e45"]
PHASES = ("stage", "open", "watch", "drain", "close")


def unpack(commit, folder):
    """Returns the folder from which the release imports as `hightide`."""
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {commit}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    for package in "configs", "deployments", "flows", "tasks":
        (folder / package).rename(folder / "src" / "hightide" / package)
    return folder / "src"


@pytest.mark.realtime
@pytest.mark.parametrize("commit", RELEASES)
def test_a_window_that_a_release_booked_opens_and_closes(sandbox, prefect, tmp_path, commit):
    source = unpack(commit, tmp_path)
    times = {"drain_before": "16s", "close_before": "10s"}
    config = window_config(starts_in=45, lasts=70, window=times, pools=[RESERVED | {"count": 1}])
    program = f"import hightide.cli.main as cli; assert cli.__file__.startswith({str(source)!r}); cli.main()"
    command = [sys.executable, "-P", "-c", program, "schedule", json.dumps(as_data(config)), "--sandbox"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": f"{source}:{os.environ['PYTHONPATH']}"}, check=True)
    (window,) = record_of(config).windows.values()
    with prefect.serving():
        assert prefect.await_end(window, *PHASES) == dict.fromkeys(PHASES, "Completed")
    assert kinds(sandbox) == OUTLIVE_A_CLOSE
    (ledger,) = json.loads(prefect.run("hightide", "report", "example-project/test", "--sandbox", "--json").stdout)[
        "windows"
    ]
    assert ledger["state"] == "closed"
    assert ledger["usable_chip_hours"] > 0
