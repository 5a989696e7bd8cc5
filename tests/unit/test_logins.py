"""Which Google logins are a person's, and which workers' answers count."""

import json
from datetime import timedelta

import pytest

from hightide.deployments.workers import current_logins, has_personal_login
from hightide.state.stored import now

USER, KEY = {"type": "authorized_user"}, {"type": "service_account"}
WORKFORCE_USER = {"type": "external_account_authorized_user"}


def federated(pool):
    return {"type": "external_account", "audience": f"//iam.googleapis.com/{pool}/providers/p"}


def impersonating(source):
    return {"type": "impersonated_service_account", "source_credentials": source}


@pytest.fixture
def gcloud_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    return tmp_path / "application_default_credentials.json"


@pytest.mark.parametrize(
    ("credentials", "personal"),
    [
        (USER, True),
        (WORKFORCE_USER, True),
        (impersonating(USER), True),
        (impersonating(WORKFORCE_USER), True),
        (federated("locations/global/workforcePools/staff"), True),
        (federated("projects/1/locations/global/workloadIdentityPools/ci"), False),
        (KEY, False),
        (impersonating(KEY), False),
        (impersonating(None), False),
        ([], False),
    ],
)
def test_a_login_is_personal_by_its_type(gcloud_file, credentials, personal):
    gcloud_file.write_text(json.dumps(credentials))
    assert has_personal_login() is personal


def test_a_missing_or_damaged_file_is_no_login(gcloud_file):
    assert not has_personal_login()
    gcloud_file.write_bytes(b"\xff{")
    assert not has_personal_login()


@pytest.mark.parametrize(("named", "gclouds", "personal"), [(KEY, USER, False), (USER, KEY, True)])
def test_the_file_that_the_environment_names_goes_first(gcloud_file, tmp_path, monkeypatch, named, gclouds, personal):
    gcloud_file.write_text(json.dumps(gclouds))
    (tmp_path / "named.json").write_text(json.dumps(named))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "named.json"))
    assert has_personal_login() is personal


@pytest.mark.parametrize(
    ("answers", "online", "expected"),
    [
        ([("a", True, 1), ("b", False, 0)], ["a", "b"], {"a": True, "b": False}),
        ([("gone", True, 1), ("b", False, 0)], ["b"], {"b": False}),
        ([("a", True, 11), ("b", False, 11)], ["a", "b"], {"a": None, "b": None}),
        ([("a", False, 0)], ["a", "new"], {"a": False, "new": None}),
        ([("", True, 1), ("b", False, 0)], ["a", "b"], {"a": True, "b": False}),
        ([("a", True, 0)], [], {}),
    ],
)
def test_only_recent_answers_of_online_workers_count(answers, online, expected):
    stored = [
        {"worker": worker, "personal": personal, "time": (now() - timedelta(minutes=age)).isoformat()}
        for worker, personal, age in answers
    ]
    assert current_logins(stored, online, now()) == expected
