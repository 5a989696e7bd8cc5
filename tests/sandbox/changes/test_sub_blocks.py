"""Node pools pinned to a reservation's sub-blocks."""

import pytest

from hightide.cloud.errors import NoCapacity
from tests import rig
from tests.sandbox.emulator.rest import INSTANT
from tests.sandbox.windows.rig import Window, deleted_pools, opened, window_config

POOL = {"name": "gb", "machine_type": "a4x-highgpu-4g", "nodes": 2, "reservation": "dense", "sub_blocks": "auto"}
PLACES = [(1, 1), (1, 2), (2, 1), (2, 2)]


def sub_block(block, number):
    return f"dense-block-{block:04}-subblock-{number:04}"


def path(block, number):
    return f"dense/reservationBlocks/dense-block-{block:04}/reservationSubBlocks/{sub_block(block, number)}"


def reserve(sandbox, degraded=None, **keys):
    """Four sub-blocks of three hosts. `degraded` gives the number of faulty hosts by place."""
    parts = [{"block": f"dense-block-{at[0]:04}", "name": sub_block(*at), "hosts": 3} for at in PLACES]
    faulty = {sub_block(*at): hosts for at, hosts in (degraded or {}).items()}
    shape = {"name": "dense", "zone": "us-central1-c", "machine_type": POOL["machine_type"], "hosts": 12}
    sandbox.play({"durations": INSTANT, "reservations": [shape | {"sub_blocks": parts, "degraded": faulty} | keys]})


def pinned(**keys):
    return rig.config_of(pools=[POOL | keys])


def up(config, **options):
    """What the run did to each node pool."""
    summary = rig.must_be_up(config, cloud_only=True, evict=True, **options)
    return {
        line.name: line.state for line in summary.resources if line.kind == "node_pool" and line.state != "unchanged"
    }


def placed(sandbox):
    pools = [one for one in sandbox.snapshot().values() if one["kind"] == "node_pool" and one["name"] != "system"]
    return {
        one["name"]: one["body"]["config"]["reservationAffinity"]["values"][0].partition("/reservations/")[2]
        for one in pools
    }


def test_healthy_sub_blocks_come_first_then_degraded_ones_with_enough_hosts_and_a_warning(google, caplog):
    reserve(google, {(1, 1): 2, (1, 2): 1})
    assert up(pinned(count=2)) == {"gb-02-0001": "created", "gb-02-0002": "created"}
    assert "degraded" not in caplog.text

    summary = rig.must_be_up(pinned(count=3), cloud_only=True)
    assert f"degraded sub-block {path(1, 2)}" in caplog.text
    assert [one.target for one in summary.preflight if one.status == "warning" and one.kind == "reservation"] == [
        "reservation/dense healthy sub-blocks"
    ]
    assert placed(google) == {"gb-02-0001": path(2, 1), "gb-02-0002": path(2, 2), "gb-01-0002": path(1, 2)}

    before = len(google.requests())
    assert rig.plan(pinned(count=4), cloud_only=True).status == "blocked"
    assert "too few sub-blocks" in rig.up(pinned(count=4), cloud_only=True).problems[0]
    with pytest.raises(NoCapacity, match="1 short"):
        rig.up(pinned(count=4), cloud_only=True, skip_preflight=True)
    assert rig.writes(google.requests()[before:]) == []


def test_the_choice_is_kept_so_that_another_count_touches_only_the_pools_at_the_end(google):
    reserve(google, {(1, 1): 1})
    up(pinned(count=2))
    assert rig.record_of(pinned()).sub_blocks == {"gb": {"01-0002": path(1, 2), "02-0001": path(2, 1)}}

    # A fresh choice would now fall otherwise.
    reserve(google, {(1, 2): 1})
    assert up(pinned(count=2)) == {}
    assert up(pinned(count=3)) == {"gb-01-0001": "created"}
    up(pinned(count=2))
    assert deleted_pools(google) == ["gb-01-0001"]
    assert placed(google) == {"gb-01-0002": path(1, 2), "gb-02-0001": path(2, 1)}


def test_pools_stay_where_they_are_when_the_record_forgets_the_choice(google):
    reserve(google, {(1, 1): 1})
    up(config := pinned(count=2))
    rig.session_of(config).state.update(lambda record: record.sub_blocks.clear())
    reserve(google)
    assert up(config) == {}
    assert set(rig.record_of(config).sub_blocks["gb"]) == {"01-0002", "02-0001"}


def test_pools_on_one_reservation_share_no_sub_block(google):
    reserve(google)
    small = POOL | {"nodes": 1}
    up(
        rig.config_of(
            pools=[small, small | {"name": "b", "count": 2}, small | {"name": "c", "sub_blocks": {"x": path(1, 1)}}]
        )
    )
    assert sorted(placed(google).values()) == [path(*at) for at in PLACES]


def test_an_entry_of_an_explicit_map_is_added_changed_and_removed_by_itself(google):
    reserve(google)
    up(pinned(sub_blocks={"a": path(1, 1), "b": path(1, 2)}))
    assert up(pinned(sub_blocks={"c": path(2, 1), "a": path(1, 1), "b": path(1, 2)})) == {"gb-c": "created"}

    moved = pinned(sub_blocks={"c": path(2, 1), "a": path(1, 1), "b": path(2, 2)})
    assert "--replace gb-b" in rig.up(moved, cloud_only=True).problems[0]
    assert up(moved, replacing=["gb-b"]) == {"gb-b": "created"}

    up(pinned(sub_blocks={"c": path(2, 1), "b": path(2, 2)}))
    assert deleted_pools(google) == ["gb-b", "gb-a"]
    assert placed(google) == {"gb-b": path(2, 2), "gb-c": path(2, 1)}


@pytest.mark.soak
def test_a_window_chooses_once_there_are_machines_and_moves_a_dead_pool_to_a_healthy_spare(sandbox):
    config = window_config(starts_in=3600, pools=[POOL | {"count": 2}], window={"repair": {"grace": "0s"}})
    reserve(sandbox, future=True, start=config.window.start, end=config.window.end)
    window = Window(config)
    assert window.stage().status == "staged"
    assert placed(sandbox) == {}

    reserve(sandbox)
    window.move(start=-1)
    assert window.open().status == "ready"
    assert window.states == {"gb-01-0001": "usable", "gb-01-0002": "usable"}
    job = rig.start_pod(config, "gb-01-0002", resource="nvidia.com/gpu")

    reserve(sandbox, {(1, 1): 1, (2, 1): 1})
    sandbox.play({"hosts": [{"pool": "gb-01-0001", "fault": "not-ready"}]})
    window.look_until(lambda: window.states == {"gb-01-0002": "usable", "gb-02-0002": "usable"})
    assert placed(sandbox) == {"gb-01-0002": path(1, 2), "gb-02-0002": path(2, 2)}
    assert window.record.repairs == {"gb-02-0002": 1}
    assert rig.kubernetes_of(config).get(job)["status"]["phase"] == "Running"
    assert rig.plan(config).changes == []
    assert window.close().status == "down"
    assert placed(sandbox) == {}


@pytest.mark.soak
@pytest.mark.parametrize("degraded", [{}, dict.fromkeys(PLACES, 1)], ids=["its own is healthy", "none is healthy"])
def test_a_dead_pool_is_re_created_in_place_when_a_move_would_not_help(sandbox, degraded):
    reserve(sandbox, degraded)
    window = opened(window_config(pools=[POOL], window={"repair": {"grace": "0s"}}))
    sandbox.play({"hosts": [{"pool": "gb-01-0001", "fault": "not-ready", "times": 1}]})
    window.look_until(lambda: window.record.repairs and window.states == {"gb-01-0001": "usable"})
    assert deleted_pools(sandbox) == ["gb-01-0001"]
