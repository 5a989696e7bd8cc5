"""The file and the commands of docs/training.md, and the other `job` commands, as a user types them."""

import json
import re
import shlex
from datetime import timedelta

from hightide.state.record import now
from tests.rig import REPOSITORY, eventually

GUIDE = (REPOSITORY / "docs" / "training.md").read_text()
COMMANDS = [
    shlex.split(line)[1:] for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.S) for line in block.splitlines()
]


def test_the_guide_shows_the_bundled_job():
    (shown,) = re.findall(r"```yaml\n(.*?)```", GUIDE, re.S)
    assert shown in (REPOSITORY / "configs" / "training.yaml").read_text()


def test_the_guides_commands_and_the_other_job_commands(sandbox, prefect, cli, tmp_path):
    def job(*words, status=0):
        done = cli("job", words[0], "example-project/pretrain", *words[1:], "--sandbox", "--json")
        assert done.returncode == status, done.stderr
        return [(one["state"], len(one["slices"])) for one in json.loads(done.stdout)["jobs"]]

    init, schedule, *others = COMMANDS
    start, week = now().replace(microsecond=0), timedelta(days=7)
    weeks = [{"name": f"week{n + 1}", "start": start + n * week, "end": start + (n + 1) * week} for n in range(2)]
    sandbox.play({"reservations": weeks})
    assert cli(*init).returncode == 0
    with prefect.serving():
        booked = cli(*schedule, "--sandbox")
        assert booked.returncode == 0, booked.stderr
        eventually(lambda: job("list") == [("running", 4)], 300, pause=3)
        listed, logs, report = (cli(*words, "--sandbox") for words in others)
        assert re.search("llama +running +train-0, train-1, train-2 and 1 more", listed.stdout), listed.stderr
        assert (logs.returncode, report.returncode, (tmp_path / "report.html").exists()) == (0, 0, True)

        assert job("wait", "--timeout", "1s", status=3) == [("running", 4)]
        assert job("cancel", "llama") == job("wait", status=1) == [("cancelled", 4)]
        assert job("submit")[0][0] in ("waiting", "running")
        mistyped = cli("job", "restart", "hightide.yaml", "lama", "--sandbox")
        assert (mistyped.returncode, "did you mean `llama`" in mistyped.stderr) == (2, True)
