"""The flows' `credentials`. No test sends a request with them, as that would go to Google."""

import asyncio
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from prefect_gcp import GcpCredentials

from hightide.cloud.connection import SCOPES
from hightide.cloud.errors import HightideError
from hightide.flows.schedule import schedule
from hightide.reporting.summary import RunFailed
from hightide.spec.loading import as_data
from hightide.spec.problems import InputError
from hightide.tasks.session import connector
from tests.rig import record_of
from tests.sandbox.windows.rig import window_config

EMAIL = "ml-ops@example-project.iam.gserviceaccount.com"


@pytest.fixture(scope="module")
def block(prefect_server):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    info = {"client_email": EMAIL, "private_key": key.decode(), "token_uri": "http://127.0.0.1:9/token"}
    GcpCredentials(service_account_info=info, project="example-project").save("ml-ops", overwrite=True)
    return "ml-ops"


@pytest.mark.parametrize("form", ["{}", "gcp-credentials/{}\n"])
def test_a_block_gives_the_connection_its_account(block, form):
    connection = asyncio.run(connector(False, form.format(block)))()
    assert (connection.credentials.service_account_email, connection.credentials.scopes) == (EMAIL, SCOPES)
    assert connection.flow_parameters == {"sandbox": False, "credentials": block}


def test_the_runs_of_a_window_get_the_blocks_name(google, prefect, block):
    config = window_config(starts_in=7200)
    with pytest.raises(RunFailed, match="booked, but nothing will run it"):
        asyncio.run(schedule(json.dumps(as_data(config)), sandbox=True, skip_preflight=True, credentials=block))
    (window,) = record_of(config).windows.values()
    assert {run["parameters"]["credentials"] for run in prefect.runs(window).values()} == {block}


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_missing_block_is_refused_and_no_other_login_is_tried(prefect_server, sandbox):
    with pytest.raises(InputError, match="no GCP Credentials block `absent`"):
        asyncio.run(connector(sandbox, "absent"))


def test_a_broken_key_is_not_quoted(prefect, block):
    working = prefect.http.get(f"/block_types/slug/gcp-credentials/block_documents/name/{block}").json()
    data = {"service_account_info": {"client_email": EMAIL, "private_key": "hunter2", "token_uri": "-"}}
    ids = {key: working[key] for key in ("block_type_id", "block_schema_id")}
    prefect.post("/block_documents/", ids | {"name": "broken", "data": data})
    with pytest.raises(HightideError, match="`broken` holds no usable key") as failure:
        asyncio.run(connector(False, "broken"))
    assert "hunter2" not in str(failure.value)
