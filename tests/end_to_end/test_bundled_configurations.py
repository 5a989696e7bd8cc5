import pytest

from tests import rig

NAMES = sorted(path.stem for path in (rig.REPOSITORY / "configs").glob("*.yaml"))


@pytest.mark.soak
@pytest.mark.parametrize("name", NAMES)
def test_its_whole_life(sandbox, name):
    config = rig.bundled(name)
    rig.must_be_up(config)

    before = len(sandbox.requests())
    again = rig.must_be_up(config)
    assert rig.writes(sandbox.requests()[before:]) == []
    assert not [line for line in again.resources if line.state in ("created", "updated", "deleted")]
    assert rig.plan(config).changes == []

    validated = rig.validate(config)
    assert validated.status == "ready", validated.problems

    starts_work = config.ray_cluster is not None or any(job.run == "workload" for job in config.jobs)
    gone = rig.down(config, delete_data=True, evict=starts_work)
    assert gone.status == "down", gone.problems
    assert sandbox.inventory() == []
