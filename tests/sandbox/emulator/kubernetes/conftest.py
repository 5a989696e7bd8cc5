import pytest

from hightide.sandbox.kubernetes import runtime
from tests.sandbox.emulator.kubernetes.jobsets import CHARTS, JOBSETS, SLICES, slice_pool
from tests.sandbox.emulator.kubernetes.rig import JOBS, started


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory, installed_programs):
    with started(tmp_path_factory.mktemp("kubernetes")) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    shared_rig.faults()


@pytest.fixture(scope="session")
def shared_slices(tmp_path_factory, installed_programs):
    with started(tmp_path_factory.mktemp("slices")) as rig:
        for chart in ("jobset", "kueue"):
            done = rig.helm("install", chart, CHARTS / chart)
            assert done.returncode == 0, done.stderr
        yield rig


@pytest.fixture
def slices(shared_slices):
    """A cluster with JobSet, Kueue and two idle slices of two hosts."""
    for name in SLICES:
        shared_slices.pool(slice_pool(name), 2)
    yield shared_slices
    shared_slices.faults()
    for path in (JOBSETS, JOBS):
        shared_slices.call("DELETE", path, {"propagationPolicy": "Background"})
    for name in SLICES:
        shared_slices.wait(shared_slices.cluster.remove_pool(name))


@pytest.fixture
def confined(installed_programs):
    if not runtime.bubblewrap():
        pytest.skip("bubblewrap cannot run here")
