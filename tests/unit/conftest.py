import pytest

from hightide.local import programs


@pytest.fixture(scope="session")
def home():
    pytest.fail("A unit test starts no sandbox and no server. Move it to tests/sandbox or tests/end_to_end.")


@pytest.fixture(autouse=True)
def no_programs(monkeypatch):
    monkeypatch.setattr(programs, "install", lambda name, _: pytest.fail(f"A unit test must not need {name}."))
