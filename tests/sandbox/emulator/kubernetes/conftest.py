import pytest

from tests.sandbox.emulator.kubernetes.rig import started


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory, installed_programs):
    with started(tmp_path_factory.mktemp("kubernetes")) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    shared_rig.faults()
