import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from hightide.spec.document import parse_document, read_document
from hightide.spec.loading import Source, as_data, bundled, load
from hightide.spec.schema import generated
from tests.unit.spec.test_any_input import EVERYTHING

CHECKOUT = Path(__file__).resolve().parents[3]
SCHEMA = Draft202012Validator(json.loads((CHECKOUT / "configs" / "schema.json").read_text()))


def test_generated_files_are_fresh():
    stale = [path.name for path, content in generated(CHECKOUT).items() if path.read_text("utf-8") != content]
    assert not stale, "run `python -m hightide.spec.schema`"


@pytest.mark.parametrize("name", bundled())
def test_bundled_configurations_fit_the_schema(name):
    SCHEMA.validate(read_document(bundled()[name]).data)


def test_imports_and_pointers_fit_the_schema():
    SCHEMA.check_schema(SCHEMA.schema)
    SCHEMA.validate(as_data(load(Source(EVERYTHING)).config))
    SCHEMA.validate({"blueprint": "a.yaml", "vars": {"a": 1}, "storage": [{"name": "a", "existing": True}]})


@pytest.mark.parametrize(
    "keys",
    [
        {"poolz": []},
        {"storage": [{"name": "a", "kind": "tape"}]},
        {"network": {"mtu": 1}},
        {"pools": [{"name": "a"}]},
        {"blueprint": "a.yaml", "windw": {}},
    ],
)
def test_the_schema_catches_mistakes(keys):
    good = {
        "name": "a",
        "project": "example-project",
        "zone": "us-central1-c",
        "pools": [],
        "cluster": {"version": 1.35},
    }
    assert SCHEMA.is_valid(good)
    assert not SCHEMA.is_valid(good | keys)


def test_the_manuals_example_loads():
    example = (CHECKOUT / "docs" / "configuration.md").read_text("utf-8").split("```yaml\n")[1].split("```")[0]
    SCHEMA.validate(parse_document(example, "manual").data)
    assert load(Source(example)).config.pools[0].hosts == 4
