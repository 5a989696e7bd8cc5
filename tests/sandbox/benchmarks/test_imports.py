import pytest

from benchmarks.start import COMMANDS, HEAVY, packages_imported


@pytest.mark.parametrize("command", COMMANDS)
def test_offline_commands_import_neither_prefect_nor_googles_clients(command, tmp_path):
    imported = packages_imported(COMMANDS[command], tmp_path)
    assert {"hightide", "typer"} <= imported
    assert not HEAVY & imported
