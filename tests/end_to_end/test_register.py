import asyncio

import pytest
from ruamel.yaml import YAML

from hightide.deployments import register
from tests.rig import REPOSITORY


@pytest.mark.soak
def test_prefect_yaml_and_deploy_make_the_same_deployments(prefect):
    prefect.post("/work_pools/", {"name": "team", "type": "process"})
    assert prefect.run("hightide", "deploy", "--work-pool", "team").returncode == 0
    made = prefect.post("/deployments/filter", {"work_pools": {"name": {"any_": ["team"]}}})
    prefect.http.delete(f"/deployments/{prefect.http.get('/deployments/name/revive/hightide').json()['id']}")
    asyncio.run(register.deploy(register.LOCAL_POOL))
    listed = YAML(typ="safe").load(REPOSITORY / "prefect.yaml")["deployments"]
    assert {one["entrypoint"]: (one["name"], one["job_variables"], len(one["schedules"])) for one in made} == {
        one["entrypoint"]: (one["name"], one["work_pool"]["job_variables"], len(one.get("schedules", [])))
        for one in listed
    }
    assert not any("delete_data" in one["parameter_openapi_schema"]["properties"] for one in made)
