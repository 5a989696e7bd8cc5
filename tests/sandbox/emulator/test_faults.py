from contextlib import suppress

import pytest
import requests

from hightide.sandbox.client import SandboxError
from tests.sandbox.emulator.rest import GLOBAL, Refused

NETWORKS = f"{GLOBAL}/networks"
BODY = {"name": "net", "autoCreateSubnetworks": False}


def always(rest, kind):
    rest.sandbox.play({"faults": {"rate": 1, "kinds": [kind]}})


@pytest.mark.parametrize(("kind", "text"), [(429, "^429"), ("403", "^403.*rateLimitExceeded"), ("5xx", "^50")])
def test_a_refusal_comes_before_the_write(rest, kind, text):
    always(rest, kind)
    with pytest.raises(Refused, match=text):
        rest.send("POST", NETWORKS, BODY)
    assert rest.kinds() == []


@pytest.mark.parametrize(("kind", "left"), [("reset", []), ("lost-reply", ["network"])])
def test_a_broken_connection_may_hide_a_write(rest, kind, left):
    always(rest, kind)
    with pytest.raises(requests.ConnectionError):
        rest.send("POST", NETWORKS, BODY)
    assert rest.kinds() == left
    assert rest.sandbox.requests()[-1]["injected"] == kind


def test_a_stale_read_repeats_an_earlier_answer(rest):
    always(rest, "stale-read")
    assert "items" not in rest.get(NETWORKS)
    rest.send("POST", NETWORKS, BODY)
    assert "items" not in rest.get(NETWORKS)
    rest.sandbox.play({"faults": None})
    assert len(rest.get(NETWORKS)["items"]) == 1


def test_a_short_page_may_be_empty_and_still_leads_on(rest):
    rest.network()
    always(rest, "short-page")
    page = rest.get(NETWORKS)
    assert "items" not in page
    rest.sandbox.play({"faults": None})
    assert len(rest.get(NETWORKS, pageToken=page["nextPageToken"])["items"]) == 1


def test_the_seed_decides_the_faults(rest):
    def run(seed):
        rest.sandbox.reset()
        rest.sandbox.play({"faults": {"seed": seed, "rate": 0.5}})
        for _ in range(20):
            with suppress(Refused, requests.ConnectionError):
                rest.get(NETWORKS)
        return [request.get("injected") for request in rest.sandbox.requests()]

    assert run(1) == run(1) != run(2)


def test_a_bad_play_changes_nothing(rest):
    with pytest.raises(SandboxError, match=r"faults\.rate"):
        rest.sandbox.play({"disabled_apis": ["compute.googleapis.com"], "faults": {"rate": 2}})
    assert rest.get(NETWORKS) == {"kind": "compute#networkList"}
