"""That the real Google provider can drive the sandbox is a second test of the sandbox."""

import subprocess
import sys

import pytest

from benchmarks import isolation, tofu
from tests.rig import REPOSITORY


@pytest.mark.soak
def test_opentofu_makes_what_hightide_makes_plans_no_change_and_removes_it(tmp_path, monkeypatch):
    if obstacle := isolation.obstacle():
        pytest.skip(obstacle)
    tofu.install()
    monkeypatch.setenv("HIGHTIDE_HOME", str(tmp_path))
    subprocess.run(
        isolation.isolated([sys.executable, "-m", "tests.sandbox.benchmarks.both_tools"]), cwd=REPOSITORY, check=True
    )


def test_opentofu_is_refused_where_it_could_reach_out(monkeypatch, tmp_path):
    monkeypatch.setattr("socket.if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(isolation.BenchmarkError, match="nothing but loopback"):
        tofu.Tofu(tmp_path / "tofu", sandbox=None, config=None, tuned=True)
    assert not any(tmp_path.iterdir())
