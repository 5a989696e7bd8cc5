import subprocess
import sys

import pytest

from benchmarks.start import COMMANDS, HEAVY, packages_imported

ONE_CLIENT = """
import sys
from hightide.cloud.apis import compute
from hightide.cloud.imports import client_class

ours = client_class(compute("InstanceGroupManagers"))
assert "google.cloud.compute_v1.services.backend_services" not in sys.modules

from google.cloud import compute_v1

assert compute_v1.InstanceGroupManagersClient is ours and compute_v1.BackendServicesClient
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_offline_commands_import_neither_prefect_nor_googles_clients(command, tmp_path):
    imported = packages_imported(COMMANDS[command], tmp_path)
    assert {"hightide", "typer"} <= imported
    assert not HEAVY & imported


def test_one_compute_client_comes_alone_and_the_package_still_works():
    subprocess.run([sys.executable, "-c", ONE_CLIENT], check=True)
