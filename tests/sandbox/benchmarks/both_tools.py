"""What test_opentofu.py runs inside the network namespace."""

from benchmarks.bench import Bench, configuration
from benchmarks.tofu import Tofu
from hightide.local.files import home
from hightide.sandbox import client
from tests import rig

sandbox = client.start(home(), speed=600)
try:
    bench, data = Bench(sandbox, home()), configuration(slices=2, hosts=2)
    with bench.site("hightide", data, kubernetes=False) as site:
        rig.must_be_up(site.session.config, cloud_only=True)
        ours = site.resources()
    with bench.site("OpenTofu", data, kubernetes=False) as site:
        tofu = Tofu(site.folder / "tofu", sandbox, site.session.config, tuned=True)
        tofu.up()
        assert site.resources() == ours and {"cluster", "node_pool", "router"} <= rig.kinds(sandbox)
        tofu.plan()
        tofu.down()
        assert site.resources() == []
finally:
    sandbox.stop()
