import pytest

from hightide.cloud.batch import Batch
from hightide.cloud.google import Google
from hightide.session import connect
from tests.sandbox.emulator.rest import Rest


@pytest.fixture
def batch(sandbox):
    """Batch in a sandbox where jobs take no time until a test says otherwise."""
    sandbox.play({"durations": {"batch_job": 0, "batch_task": 0}})
    batch = Batch(Google(connect(sandbox=True)))
    yield batch
    batch.google.session.close()


@pytest.fixture
def rest(batch, sandbox):
    rest = Rest(sandbox)
    yield rest
    rest.session.close()
