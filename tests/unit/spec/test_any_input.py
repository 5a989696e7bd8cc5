"""Whatever the input, the answer is a configuration that reads back equal, or an InputError."""

import copy
import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hightide.spec.blueprint.catalog import MODULES, settings_of
from hightide.spec.blueprint.functions import FUNCTIONS
from hightide.spec.blueprint.reader import read_blueprint
from hightide.spec.config import Config
from hightide.spec.document import Document, parse_document
from hightide.spec.loading import Source, as_data, load, to_yaml
from hightide.spec.model import validate
from hightide.spec.problems import InputError
from tests.unit.spec.minimal import blueprint, module, pool

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
POLICY = "name: p\nworkload_policy: {accelerator_topology: 2x2x2}"
DISKS = "storage_type: hyperdisk-balanced\ncapacity_gb: 100\nsc_reclaim_policy: Delete"
RULES = "ingress_rules: [{name: r, source_ranges: [$(psa.cidr_range)], allow: [protocol: tcp]}]"
EVERYTHING = blueprint(
    module("network/multivpc", "network_count: 2", "", "multi")
    + module("network/gpu-rdma-vpc", "network_name: rdma\nnetwork_profile: $(vars.zone)-vpc-roce", "", "rdma")
    + module("network/pre-existing-vpc", "", "", "theirs")
    + module("network/private-service-access", "", "network", "psa")
    + module("network/firewall-rules", RULES, "network", "rules")
    + module("project/service-account", "name: nodes\nproject_roles: [viewer]", "", "account")
    + module("compute/resource-policy", POLICY, "", "policy")
    + pool("machine_type: tpu7x-standard-4t", "gke_cluster, account, policy, multi", "tpu")
    + pool("machine_type: n1-standard-8\nguest_accelerator: [{type: nvidia-tesla-t4, count: 1}]")
    + module("file-system/cloud-storage-bucket", "", "", "bucket")
    + module("file-system/filestore", "", "network, psa", "share")
    + module("file-system/managed-lustre", "name: fast\nremote_mount: fs", "network, psa", "lustre")
    + module("file-system/gke-persistent-volume", "", "gke_cluster, bucket", "claim")
    + module("file-system/gke-storage", DISKS, name="disks")
    + module("compute/gke-job-template", "security_context: [{key: a, value: 1}]", "tpu, claim, disks", "job")
    + module("management/kubectl-apply", "kueue: {install: true}\napply_manifests: [source: 'https://a.invalid/b']"),
    "enable_pathways_for_tpus: true",
    "network, multi",
)
ODD = [
    *(None, True, False, 0, 1, 2, -1, 7, 1.5, 10**9, 10**40, float("nan"), float("inf")),
    *(
        "",
        " ",
        "x",
        "X_y",
        "é\n",
        "\0",
        "/",
        "10.0.0.0/8",
        "0.0.0.0/0",
        "2x2x2",
        "1x72",
        "auto",
        "a4x-highgpu-4g",
        "<<",
    ),
    *(
        "$(",
        "$(vars.zone)",
        "$(null)",
        "$(network.subnetwork)",
        "$(multi.additional_networks)",
        "$(tpu.node_pool_names)",
    ),
    *(
        [],
        {},
        [None],
        [[]],
        [{}],
        ["x"],
        ["us-central1-a", "us-central1-b"],
        {"name": "x"},
        [{"name": "x"}],
        {"x": None},
    ),
]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(data, chance):
    data = copy.deepcopy(data)
    modules = data.get("deployment_groups", [{}])[0].get("modules")
    if modules and chance.random() < 0.6:
        entry = chance.choice(modules)
        name = chance.choice(list(settings_of(entry["source"]).model_fields))
        entry["settings"] = (entry["settings"] or {}) | {name: copy.deepcopy(chance.choice(ODD))}
        if chance.random() < 0.2:
            chance.choice(modules).update(
                chance.choice([{"use": [entry["id"]]}, {"source": f"modules/{chance.choice(list(MODULES))}"}])
            )
        return data
    holder, key = chance.choice(list(places(data)))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(chance.choice(ODD))
    return data


def outcomes(read, rounds):
    """How many of the rounds gave a configuration."""
    results = []
    for seed in range(rounds):
        with suppress(InputError):
            results.append(read(random.Random(seed)))
    for config in results:
        assert validate(Config, Document("data", json.loads(json.dumps(as_data(config))))) == config
    return len(results)


@pytest.mark.parametrize("rounds", [100, pytest.param(2000, marks=pytest.mark.soak)])
def test_mutated_blueprints(rounds):
    data = parse_document(EVERYTHING, "blueprint").data
    found = outcomes(
        lambda chance: read_blueprint(Document("b", mutated(data, chance)), Path("/absent"), None, {})[0], rounds
    )
    assert rounds / 20 < found < rounds


@pytest.mark.parametrize("rounds", [200, pytest.param(5000, marks=pytest.mark.soak)])
def test_mutated_configurations(rounds):
    data = as_data(load(Source(EVERYTHING)).config)
    data["window"] = {"cron": "0 22 * * *", "duration": "8h", "timezone": "UTC"}
    assert (
        rounds / 20 < outcomes(lambda chance: validate(Config, Document("c", mutated(data, chance))), rounds) < rounds
    )


@pytest.mark.parametrize("rounds", [40, pytest.param(1000, marks=pytest.mark.soak)])
def test_mutated_overrides(rounds, tmp_path):
    (tmp_path / "b.yaml").write_text(blueprint(pool()))
    data = {"blueprint": "b.yaml", "vars": {}} | as_data(load(Source(blueprint(pool()))).config)
    found = outcomes(lambda chance: read_blueprint(Document("c", mutated(data, chance)), tmp_path, None, {})[0], rounds)
    assert 0 < found < rounds


ATOMS = st.sampled_from(
    ["1", "-2.5", "1e99", '""', '"a/b"', "null", "true", "[]", "{}", "vars.zone", "x", '"10.0.0.0/8"']
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds(
            lambda name, given: f"{name}({', '.join(given)})",
            st.sampled_from([*FUNCTIONS]),
            st.lists(inner, max_size=3),
        ),
        st.builds(
            str.format,
            st.sampled_from(
                [
                    "{} % {}",
                    "{}[{}]",
                    "{} ? {} : 1",
                    "[{}, {}]",
                    "{{({}) = {}}}",
                    "[for x in {} : {}]",
                    '"${{{}}}{}"',
                    "{}[*].a < {}",
                ]
            ),
            inner,
            inner,
        ),
    ),
    max_leaves=6,
)


@SEEDED
@given(EXPRESSIONS | st.text('$(){}[]"\\%~<.,a1 \n', max_size=12))
def test_any_expression(expression):
    data = parse_document(blueprint(module("compute/gke-job-template", "command: []")), "b").data
    data["deployment_groups"][0]["modules"][-1]["settings"]["command"] = [f"$(jsonencode({expression}))"]
    with suppress(InputError):
        config, _ = read_blueprint(Document("b", data), Path("/absent"), None, {})
        assert isinstance(config.jobs[0].command[0], str)


@SEEDED
@given(st.binary(max_size=40) | st.text("ab:-[]{}&*!|>'\"%@#?<,\\ \t\n0.x", max_size=30).map(str.encode))
def test_any_bytes(content):
    with pytest.raises(InputError):
        validate(Config, parse_document(content, "file"))


@SEEDED
@given(st.text() | st.text("ab:#-'\" \n\t01.", max_size=12))
def test_any_text_survives_writing(text):
    data = {"list": [text, "word"], text: text}
    assert parse_document(to_yaml(data), "file").data == data
