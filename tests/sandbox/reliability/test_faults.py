"""Faults do no damage: no duplicate, no leak, and no second try of what was refused for good."""

import asyncio
import json
from collections import Counter
from datetime import timedelta

import pytest
from google.cloud.storage import Blob
from google.cloud.storage.exceptions import DataCorruption

from hightide.cloud import errors
from hightide.flows.up import provision
from hightide.planning.bring_up import google_cloud_only, plan_opening
from hightide.state.stored import now
from hightide.state.windows import WindowRecord
from tests import rig
from tests.sandbox.reliability.harness import (
    CONFIGURATIONS,
    contents,
    damage,
    empty,
    finish,
    losses,
    save_checkpoints,
    stored_data,
)

SEEDS = 20
OWNER = {"role": "roles/owner", "members": ["user:ada@example.com"]}
ON_CALL = {
    "role": "roles/artifactregistry.reader",
    "members": ["group:on-call@example.com"],
    "condition": {"title": "nights", "expression": "request.time.getHours('UTC') < 6"},
}


def creations(requests):
    """How often Google accepted the creation of each resource."""
    made = [one for one in rig.writes(requests) if one["method"] == "POST" and one["status"] == 200]
    return Counter(
        (one["path"], json.dumps(one["body"], sort_keys=True))
        for one in made
        # Asking for the same private connection again is how Google's API is meant to be retried.
        if ":" not in one["path"] and "servicenetworking" not in one["path"]
    )


def live_through_faults(sandbox, name, seeds, count):
    config, clean = rig.bundled(name), {}
    empty(sandbox)
    for command in "up", "down", "delete":
        finish(config, command)
        clean[command] = contents(sandbox)
    for seed in seeds:
        empty(sandbox, faults={"seed": seed, "rate": 0.2})
        data = {}
        for command in "up", "down", "delete":
            finish(config, command)
            found = damage(contents(sandbox), clean[command])
            found["losses"] = losses(sandbox, data) if command == "down" else []
            found["duplicates"] = [what for what, times in creations(sandbox.requests()).items() if times > 1]
            for kind in "leaks", "losses", "duplicates":
                count(kind, len(found.get(kind, ())))
            assert not any(found.values()), f"{command} with seed {seed}: {found}"
            if command == "up":
                save_checkpoints(config)
                data = stored_data(sandbox)
        requests = sandbox.requests()
        injected = Counter(one["injected"] for one in requests if "injected" in one)
        assert injected.total() > len(requests) / 10
        count("fault runs", 1)
        count("fault runs: calls", len(requests))
        for kind, times in injected.items():
            count(f"fault runs: {kind}", times)


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_life_in_which_one_call_in_five_meets_a_fault(google, name):
    live_through_faults(google, name, [SEEDS], lambda *_: None)


@pytest.mark.soak
@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_many_such_lives(google, record_property, name):
    live_through_faults(google, name, range(SEEDS), record_property)


@pytest.mark.parametrize(
    ("scenario", "path", "said"),
    [
        ({"denied_permissions": ["compute.routers.create"]}, "/routers", "compute.routers.create"),
        ({"denied_permissions": ["resourcemanager.projects.setIamPolicy"]}, ":setIamPolicy", "projects.setIamPolicy"),
        ({"pools": [{"name": "train", "fault": "invalid"}]}, "/nodePools", "node_pool/train"),
        ({"quotas": {"NETWORKS": 0}}, "/networks", "NETWORKS"),
    ],
)
def test_a_permanent_error_is_not_retried_among_passing_ones(google, scenario, path, said):
    # A refusal whose reply is lost cannot be known for one.
    kinds = ["429", "403", "5xx", "reset", "stale-read", "short-page"]
    empty(google, faults={"seed": 1, "rate": 0.2, "kinds": kinds}, **scenario)
    summary = rig.up(rig.config_of(), cloud_only=True, skip_preflight=True)
    assert summary.status == "failed"
    assert said in "".join(summary.problems)
    answered = [one for one in rig.writes(google.requests()) if one["path"].endswith(path) and "injected" not in one]
    assert set(Counter(json.dumps(one["body"], sort_keys=True) for one in answered).values()) == {1}


def test_a_new_account_that_flaps_is_bound_in_the_end_and_other_bindings_survive(google):
    config = rig.config_of(storage=[rig.BUCKET])
    session, url = rig.session_of(config).cloud.google.session, f"{google.url}/cloudresourcemanager/v3/projects"
    policy = {"version": 3, "bindings": [ON_CALL, OWNER]}
    session.post(f"{url}/{config.project}:setIamPolicy", json={"policy": policy}).raise_for_status()
    # Long enough that a slow machine, too, gets to the bindings within it.
    google.play({"service_account_lag": 1500})
    rig.must_be_up(config, cloud_only=True, skip_preflight=True)
    reads = [one["status"] for one in google.requests() if one["path"].endswith(config.node_email)]
    assert reads[1] == 404, "the new account was hidden"
    assert 400 in {one["status"] for one in google.requests() if one["path"].endswith((":setIamPolicy", "/iam"))}

    def bindings():
        return google.snapshot()[f"projects/{config.project}"]["policy"]["bindings"]

    ours = {one["role"] for one in bindings() if f"serviceAccount:{config.node_email}" in one["members"]}
    assert ours == {"roles/container.defaultNodeServiceAccount", "roles/artifactregistry.reader"}
    assert ON_CALL in bindings()
    finish(config, "down")
    assert bindings() == [ON_CALL, OWNER]


def test_a_lasting_denial_on_an_account_names_the_permission(google):
    empty(google, denied_permissions=["iam.serviceAccounts.setIamPolicy"])
    summary = rig.up(rig.config_of(), cloud_only=True, skip_preflight=True)
    assert summary.status == "failed"
    assert "iam.serviceAccounts.setIamPolicy" in "".join(summary.problems)


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (403, "Rate Limit Exceeded rateLimitExceeded", errors.Transient),
        (403, "Required 'compute.networks.create' permission", errors.Denied),
        (429, "Reservation does not have enough resources for the request", errors.NoCapacity),
        (429, "Too many requests", errors.Transient),
        (400, "Cluster is running incompatible operation operation-1", errors.Busy),
        (400, "Service account a@b.iam.gserviceaccount.com does not exist.", errors.Blocked),
        (400, "Invalid value for field", errors.Invalid),
        (503, "The service is currently unavailable.", errors.Transient),
        (501, "Not implemented", errors.CloudError),
    ],
)
def test_an_error_is_sorted_by_what_it_says_before_its_status(status, text, kind):
    assert type(errors.classify(status, text)) is kind


def test_an_object_that_fails_its_checksum_is_read_again(google, monkeypatch):
    session = rig.session_of(rig.config_of())
    session.cloud.storage.create_bucket({"name": "state"})
    session.cloud.storage.write("state", "record", "whole")
    download, failures = Blob.download_as_bytes, [DataCorruption(None, "Checksum mismatch")]

    def download_badly_once(blob, **options):
        if failures:
            raise failures.pop()
        return download(blob, **options)

    monkeypatch.setattr(Blob, "download_as_bytes", download_badly_once)
    assert (session.cloud.storage.read("state", "record").content, failures) == (b"whole", [])


def test_unattended_a_refused_update_is_left_out_unless_it_adds_nodes(google):
    async def in_a_phase(config):
        window = WindowRecord(id="night", booking="1", start=now(), end=now() + timedelta(hours=8))
        session = rig.session_of(config).for_window(window, config, unattended=True)
        async with session.locked("open"):
            return await provision(session, google_cloud_only(await plan_opening(session)))

    def unattended(config):
        return asyncio.run(in_a_phase(config))

    empty(google)
    finish(rig.config_of(pools=[rig.CPU]), "up")
    google.play({"denied_permissions": ["compute.networks.update"]})
    edited = rig.config_of(pools=[rig.CPU, rig.SLICE], network={"routing": "global"})
    assert rig.up(edited, cloud_only=True, skip_preflight=True).status == "failed"
    assert "train" not in rig.names(google, "node_pool")
    summary = unattended(edited)
    assert (summary.status, "train" in rig.names(google, "node_pool")) == ("ready", True)
    assert "compute.networks.update" in summary.notes[0]

    google.play({"quotas": {"N2_CPUS": 8}})
    assert "N2_CPUS" in "".join(unattended(rig.config_of(pools=[rig.CPU | {"nodes": 4}])).problems)
