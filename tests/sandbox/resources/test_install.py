"""The user's own manifests, under `install`."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from hightide.resources.kubernetes_object import manifest
from hightide.spec.loading import to_yaml
from tests import rig


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.soak
def test_a_manifest_follows_its_address_and_leaves_its_claims_behind(sandbox, site, tmp_path):
    space, settings = manifest("v1", "Namespace", "tools"), manifest("v1", "ConfigMap", "settings", "tools")
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "history", "tools", spec=size)
    later = {"name": "later", "namespace": "tools", "objects": [manifest("v1", "ConfigMap", "later")]}
    config = rig.config_of(pools=[], install=[{"name": "tools", "url": f"{site}/tools.yaml"}, later])

    def publish(team):
        (tmp_path / "tools.yaml").write_text("---\n".join(map(to_yaml, [space, settings | {"data": team}, claim])))

    def states(summary):
        return [one.state for one in summary.resources if one.name in ("tools", "ConfigMap/tools/later")]

    missing = rig.up(config)
    assert (states(missing), "404" in missing.problems[0]) == (["failed", "blocked"], True)

    publish({"team": "vision", "floor": "3"})
    assert states(rig.must_be_up(config)) == ["created", "created"]
    publish({"team": "speech"})
    assert states(rig.must_be_up(config)) == ["updated", "unchanged"]
    kubernetes = rig.kubernetes_of(config)
    assert kubernetes.get(settings)["data"] == {"team": "speech"}

    rig.must_be_up(rig.config_of(pools=[]))
    assert [bool(kubernetes.get(one)) for one in (space, settings, claim)] == [True, False, True]
