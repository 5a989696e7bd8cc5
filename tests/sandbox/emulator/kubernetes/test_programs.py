import pytest

from hightide.local import programs


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HIGHTIDE_CACHE", str(tmp_path))


def test_helm_is_downloaded_alone_once_and_again_after_a_failure(monkeypatch):
    asked = []

    async def download(specs, prefix):
        asked.extend(spec.split()[0] for spec in specs)
        prefix.mkdir()
        if len(asked) == 1:
            raise OSError("no route")

    monkeypatch.setattr(programs, "_download", download)
    with pytest.raises(programs.ProgramError, match=r"Could not install kubernetes-helm .* no route"):
        programs.program("helm")
    assert programs.program("helm") == programs.program("helm")
    assert asked == ["kubernetes-helm"] * 2
    assert not programs.installed()
    programs.install_all()
    assert programs.installed()


def test_an_unknown_program_is_refused():
    with pytest.raises(programs.ProgramError, match="Unknown program 'gcloud'"):
        programs.program("gcloud")
