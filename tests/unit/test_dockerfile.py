"""The command that the worker's image runs."""

import json
import re
import shutil
import subprocess
from pathlib import Path

DOCKERFILE = (Path(__file__).parents[2] / "deployments" / "Dockerfile").read_text()


def test_a_worker_that_is_given_no_pool_names_the_variable(tmp_path):
    shell, *arguments = json.loads(re.search(r"(?m)^CMD (.*)", DOCKERFILE)[1])
    result = subprocess.run([shutil.which(shell), *arguments], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert result.returncode != 0
    assert "HIGHTIDE_WORK_POOL: set it to the name of a process work pool" in result.stderr
