import json

from tests.rig import SLICE
from tests.sandbox.windows.rig import Window, window_config


def test_status_fits_a_screen_and_leads_with_what_is_wrong(sandbox, cli):
    sandbox.play({"hosts": [{"pool": "train-1", "host": 1, "fault": "not-ready"}]})
    config = window_config(window={"repair": {"grace": "100d"}}, pools=[SLICE | {"count": 8, "reservation": "block"}])
    assert Window(config).open().status == "degraded"
    done = cli("status", "example-project/test", "--sandbox", "--json", env={"COLUMNS": "80"})
    lines = [line for line in done.stderr.splitlines() if line]
    assert sum(-(-len(line) // 80) or 1 for line in done.stderr.splitlines()) <= 24
    assert lines[0] == "test: degraded. 7 of 8 node pools are ready."
    assert lines[1].startswith("train-1, since 20")
    for words in "is not Ready", "Next: Unless it recovers, it is re-created at", "(repair 1 of 3)", "To connect":
        assert words in " ".join(done.stderr.split())
    assert "kind: Job" not in done.stderr
    assert json.loads(done.stdout)["manifests"]["sample"]

    (cluster,) = json.loads(cli("list", "--project", "example-project", "--sandbox", "--json").stdout)["clusters"]
    assert (cluster["name"], cluster["status"], cluster["windows"][0]["state"]) == ("test", "degraded", "open")
