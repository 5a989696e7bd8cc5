from tests.sandbox.batch.conftest import batch, rest  # noqa: F401
