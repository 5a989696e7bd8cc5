import pytest

from hightide.spec.blueprint.variables import parse_vars
from hightide.spec.loading import Source, load
from hightide.spec.problems import InputError
from tests.unit.spec.minimal import blueprint, module, pool, problems, read, warned


@pytest.fixture
def folder(tmp_path):
    modules = pool("name: $(vars.a)-$(vars.b)-$(vars.c)-$(vars.d)\nstatic_node_count: 1")
    modules += module("file-system/cloud-storage-bucket", "random_suffix: true", "", "old_data")
    (tmp_path / "cluster.yaml").write_text(blueprint(modules, variables="a: b\nb: b\nc: b\nd: b"))
    backend = "terraform_backend_defaults: {type: gcs, configuration: {bucket: $(vars.project_id)-state}}"
    (tmp_path / "deployment.yaml").write_text(f"vars: {{a: , b: d, c: d, d: d}}\n{backend}")
    return tmp_path


def point(folder, keys, **variables):
    (folder / "window.yaml").write_text(f"blueprint: cluster.yaml\ndeployment: deployment.yaml\n{keys}")
    return load(Source(str(folder / "window.yaml"), variables=variables))


def test_later_variables_win(folder):
    loaded = point(folder, "vars: {c: p, d: p}", d="f")
    assert (loaded.config.pools[0].name, loaded.config.state_bucket) == ("b-d-p-f", "example-project-state")
    assert warned(loaded, "vars.a: is empty, so it stays `b`")


def test_keys_override_the_translation(folder):
    keys = """
window: {future_reservation: spring}
storage: [{name: old-data, bucket: the-old-one, existing: true}, {name: more, kind: filestore}]
network: {firewall: null, mtu: 1460}
"""
    config = point(folder, keys).config
    assert config.window.future_reservation == "spring"
    assert (config.storage[0].bucket, config.storage[0].existing, config.storage[1].kind) == (
        "the-old-one",
        True,
        "filestore",
    )
    assert (config.network.firewall, config.network.mtu, config.network.subnet) == (None, 1460, "nodes")


def test_mistakes_in_overrides_are_placed_there(folder):
    with pytest.raises(InputError) as caught:
        point(folder, "windw: {}\nnetwork:\n  mtu: 9\n")
    assert [(problem.file, problem.line) for problem in caught.value.problems] == [
        (str(folder / "window.yaml"), line) for line in (3, 5)
    ]


def test_settings_beat_use_and_use_beats_variables():
    def found(settings, use):
        account = module("project/service-account", "name: used\nproject_roles: []", "")
        text = blueprint(account + pool(settings, use), variables="service_account_email: var@p.gserviceaccount.com")
        return read(text).config.node_email.split("@")[0]

    assert found("", "gke_cluster") == "var"
    assert found("", "gke_cluster, it") == "demo-used"
    assert found("service_account_email: own@p.gserviceaccount.com", "gke_cluster, it") == "own"


def test_groups_share_modules():
    text = (
        blueprint()
        + "- group: later\n  modules:\n  - {id: p, source: modules/compute/gke-node-pool, use: [gke_cluster]}"
    )
    assert [one.name for one in read(text).config.pools] == ["c2-standard-60-p"]


def test_flags_are_typed_as_in_yaml():
    config = read(blueprint(pool()), zones="[us-central1-b]", static_node_count="2", version_prefix="1.30").config
    assert (config.pools[0].zones, config.pools[0].nodes, config.cluster.version) == (["us-central1-b"], 2, "1.30")


def test_an_unused_variable_is_named():
    assert warned(read(blueprint(), projct_id="x"), "projct_id: is not used; did you mean `project_id`?")


def test_variables_that_double_or_loop_are_stopped():
    doubling = "v0: x\n" + "".join(f"v{n + 1}: $([vars.v{n}, vars.v{n}])\n" for n in range(40))
    assert "steps" in problems(blueprint(pool("name: $(vars.v40)"), variables=doubling))[-1][1]
    chain = "v0: x\n" + "".join(f"v{n + 1}: $(vars.v{n})\n" for n in range(200))
    assert "too deeply" in problems(blueprint(pool("name: $(vars.v200)"), variables=chain))[-1][1]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["a=1,b=x=y", "a=2,"], {"a": "2", "b": "x=y"}),
        (["zones=[a,b], m={k: 1, l: 2}"], {"zones": "[a,b]", "m": "{k: 1, l: 2}"}),
        (['"zones=[a,b]",c='], {"zones": "[a,b]", "c": ""}),
        (["a='x,y'"], {"a": "'x,y'"}),
    ],
)
def test_parse_vars(flags, expected):
    assert parse_vars(flags) == expected


@pytest.mark.parametrize("flag", ["zones=a,b", "=1", "a=[1,b=2"])
def test_bad_vars(flag):
    with pytest.raises(InputError, match="--vars"):
        parse_vars([flag])
