import json

import pytest
from google.oauth2.credentials import Credentials

from hightide.sandbox import client
from tests.sandbox.emulator.rest import INSTANT, Rest


@pytest.fixture(scope="session")
def google_sandbox(tmp_path_factory):
    """A sandbox without control planes, in which operations take no time until a test says otherwise."""
    home = tmp_path_factory.mktemp("google")
    (home / "quick.yaml").write_text(json.dumps({"kubernetes": False, "durations": INSTANT}))
    sandbox = client.start(home, speed=10_000, scenario=home / "quick.yaml")
    yield sandbox
    sandbox.stop()
    assert (sandbox.folder / "server.log").read_text() == ""


@pytest.fixture
def rest(google_sandbox):
    google_sandbox.reset()
    rest = Rest(google_sandbox)
    yield rest
    rest.session.close()


@pytest.fixture
def gke(rest):
    """The same, with a VPC and a cluster."""
    rest.vpc()
    rest.cluster()
    return rest


@pytest.fixture
def connect(rest):
    """Makes one of Google's own clients."""
    url = rest.sandbox.url
    credentials = Credentials(None, rest.sandbox.token, None, f"{url}/token", "client", "secret")

    def make(kind, prefix="", **options):
        options = options or {"transport": "rest"}
        return kind(credentials=credentials, client_options={"api_endpoint": url + prefix}, **options)

    return make
