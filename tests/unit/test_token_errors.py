"""An outage of a token service is retried and a refusal is not, for what google-auth itself raises."""

import json
from types import SimpleNamespace

import pytest
from google.auth import compute_engine, identity_pool, impersonated_credentials
from google.oauth2.credentials import Credentials

from hightide.cloud.errors import HightideError, Transient, translated


def attached():
    return compute_engine.Credentials()


def impersonated():
    return impersonated_credentials.Credentials(Credentials("token"), "a@example.com", ["scope"])


def federated():
    supplier = SimpleNamespace(get_subject_token=lambda *_: "token")
    return identity_pool.Credentials("audience", "jwt", subject_token_supplier=supplier)


def api_error(code, status):
    return json.dumps({"error": {"code": code, "message": "No.", "status": status}})


@pytest.mark.parametrize(
    ("credentials", "status", "body", "kind"),
    [
        (attached, 503, "", Transient),
        (attached, 404, "no account", HightideError),
        (impersonated, 503, api_error(503, "UNAVAILABLE"), Transient),
        (impersonated, 502, "<html><title>Error 502 (Server Error)!!1</title>", Transient),
        (impersonated, 403, api_error(403, "PERMISSION_DENIED"), HightideError),
        (federated, 503, api_error(503, "UNAVAILABLE"), Transient),
        (federated, 503, '{"error": "temporarily_unavailable"}', Transient),
        (federated, 400, '{"error": "invalid_grant", "error_description": "expired"}', HightideError),
    ],
)
def test_a_token_services_answer(monkeypatch, credentials, status, body, kind):
    monkeypatch.setattr("time.sleep", lambda _: None)
    answer = SimpleNamespace(status=status, data=body.encode(), headers={})
    with pytest.raises(HightideError) as raised, translated():
        credentials().refresh(lambda *_, **__: answer)
    assert raised.type is kind
