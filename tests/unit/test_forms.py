"""The deployments as the Prefect UI shows them."""

import pytest
from prefect.flows import load_flow_from_entrypoint
from ruamel.yaml import YAML

from tests.rig import REPOSITORY

DEPLOYMENTS = YAML(typ="safe").load(REPOSITORY / "prefect.yaml")["deployments"]
PHASE = ["config", "window", "booking", "sandbox"]
# Programs and booked runs rely on these entry points, and on the order of their parameters.
RELEASED = {
    "up.up": ["config", "sandbox", "replace", "evict", "cloud_only", "skip_preflight"],
    "validate.validate": ["config", "sandbox"],
    "down.down": ["config", "sandbox", "evict"],
    "batch.batch": ["job", "project", "location", "name", "sandbox", "start_within", "not_after"],
    "open.open_window": PHASE,
    **{f"{name}.{name}": PHASE for name in ("preflight", "stage", "watch", "drain", "close")},
    "revive.revive": [],
    "deadline.deadline": [],
}


@pytest.mark.parametrize("deployment", DEPLOYMENTS, ids=lambda deployment: deployment["entrypoint"])
def test_every_field_has_help_and_an_example_and_the_description_agrees_with_the_tag(deployment):
    flow = load_flow_from_entrypoint(deployment["entrypoint"])
    for field in flow.parameters.properties.values():
        help_text, _, example = field["description"].partition(" Example: ")
        assert help_text and example
    assert flow.description.startswith("Run by hightide") == (deployment["tags"] == ["run-by-hightide"])


@pytest.mark.parametrize(("entry_point", "parameters"), RELEASED.items())
def test_a_released_entry_point_takes_the_same_parameters_and_needs_no_more(entry_point, parameters):
    flow = load_flow_from_entrypoint(f"hightide.flows.{entry_point}")
    assert flow.name == entry_point.partition(".")[0]
    assert list(flow.parameters.properties)[: len(parameters)] == parameters
    assert set(flow.parameters.required) <= set(parameters)
