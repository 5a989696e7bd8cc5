"""`up`, `down` and `schedule` never leave machines that nothing deletes, unless they say so."""

import pytest

from hightide.cloud.errors import Refused
from hightide.spec.loading import Source, load
from tests.rig import CPU, config_of, down, kinds, must_be_up, session_of, start_pod, status, up, writes
from tests.sandbox.windows.rig import (
    ONE,
    OUTLIVE_A_CLOSE,
    QUICKLY,
    Window,
    accelerator_nodes,
    book,
    ending_later,
    is_running,
    opened,
    slice_pools,
    window_config,
)

INACTIVE_RESERVATION = """
blueprint_name: early
vars: {project_id: example-project, deployment_name: early, region: us-central1, zone: us-central1-c}
deployment_groups:
  - group: all
    modules:
      - id: vpc
        source: modules/network/vpc
        settings:
          subnetwork_name: nodes
          secondary_ranges_list:
            - subnetwork_name: nodes
              ranges:
                - {range_name: pods, ip_cidr_range: 10.4.0.0/14}
                - {range_name: services, ip_cidr_range: 10.0.32.0/20}
      - {id: cluster, source: modules/scheduler/gke-cluster, use: [vpc]}
      - id: pool
        source: modules/compute/gke-node-pool
        use: [cluster]
        settings:
          name: train
          machine_type: ct6e-standard-4t
          zones: [us-central1-c]
          placement_policy: {type: COMPACT, tpu_topology: 2x4}
          reservation_affinity: {consume_reservation_type: SPECIFIC_RESERVATION, specific_reservations: [{name: block}]}
          is_reservation_active: false
"""


def stored(config):
    """Every object in the state bucket."""
    session = session_of(config)
    storage, bucket = session.cloud.storage, session.state.bucket
    return {name: storage.read(bucket, name).content for name in storage.names(bucket, "")}


def test_up_refuses_a_window_that_is_not_booked_and_otherwise_says_that_nothing_deletes_the_pools(google):
    config = window_config(starts_in=60 * 86400, pools=ONE)
    with pytest.raises(Refused, match=r"not booked.*--no-window"):
        up(config, **QUICKLY)
    assert not google.inventory()
    assert must_be_up(config, no_window=True, **QUICKLY).notes == [
        "No window owns train-0: nothing deletes the machines until you run `down`."
    ]
    assert slice_pools(google) == ["train-0"]


def test_up_in_a_window_says_when_the_pools_go_and_refuses_a_later_end(google):
    window = Window(config := window_config(pools=ONE))
    (note,) = must_be_up(config, **QUICKLY).notes
    assert f"Window {window.id} deletes train-0 at {window.record.close_time:%Y-%m-%d %H:%M}" in note

    later, before = ending_later(config), stored(config)
    with pytest.raises(Refused, match=f"`schedule` with `--replace {window.id}"):
        up(later, **QUICKLY)
    assert stored(config) == before
    book(later, replacing=window.id)
    (note,) = must_be_up(later, **QUICKLY).notes
    assert f"{later.window.end - later.window.close_before:%Y-%m-%d %H:%M}" in note
    assert slice_pools(google) == ["train-0"]


def test_down_with_a_mistyped_name_says_that_it_found_nothing_and_names_the_other_clusters(google):
    must_be_up(config_of(name="training", pools=[CPU]), **QUICKLY)
    before = google.inventory()
    assert down(config_of(name="traning", pools=[CPU])).notes == [
        "Nothing of traning was found to delete in example-project.",
        "Its other hightide clusters: training.",
    ]
    assert google.inventory() == before


@pytest.mark.parametrize("finisher", ["close", "down --overdue"])
def test_a_window_still_closes_after_down_and_earlier_closes_have_lacked_permission(google, finisher):
    window = Window(config := window_config(pools=ONE))
    must_be_up(config, **QUICKLY)
    google.play({"denied_permissions": ["container.clusters.delete", "container.clusters.update"]})
    summary = down(config, evict=True)
    assert (summary.status, "is not closed yet" in summary.notes[0]) == ("incomplete", True)
    if finisher == "close":
        assert [window.close().status for _ in range(2)] == ["incomplete"] * 2
        assert window.alert_kinds == ["teardown incomplete"]
    assert slice_pools(google) == ["train-0"]

    google.play({"denied_permissions": []})
    window.move(end=-1)
    assert (window.close() if finisher == "close" else window.down_overdue()).status == "down"
    assert kinds(google) == OUTLIVE_A_CLOSE
    assert window.alert_kinds == ["teardown incomplete", "teardown complete"] * (finisher == "close")
    assert window.down_overdue().status == "nothing overdue"


def test_an_up_that_would_stop_a_job_by_renaming_its_pool_changes_nothing(sandbox):
    window = opened(config := window_config(pools=ONE))
    job = start_pod(config, "train-0")
    renamed = config_of(pools=[ONE[0] | {"name": "learn"}], window=config.window)
    before, asked = stored(config), len(sandbox.requests())
    with pytest.raises(Refused, match="--evict"):
        up(renamed, skip_preflight=True)
    assert stored(config) == before
    window.look()
    assert not writes(sandbox.requests()[asked:])
    assert (slice_pools(sandbox), is_running(config, job)) == (["train-0"], True)
    assert (window.states, window.alert_kinds) == ({"train-0": "usable"}, ["ready"])


def blueprint(more=""):
    times = window_config().window
    flags = {"start": times.start.isoformat(), "end": times.end.isoformat()}
    return load(Source(INACTIVE_RESERVATION + " " * 10 + more, window=flags))


def test_a_blueprint_for_an_inactive_reservation_gets_its_whole_slice_and_a_count_of_0_is_refused(google):
    empty = blueprint("static_node_count: 0")
    assert any("a count of 0 stays 0" in warning.message for warning in empty.warnings)
    with pytest.raises(Refused, match="fixed size of 0 nodes"):
        book(empty.config)
    (window,) = book(blueprint().config)
    assert window.slices == {"train": 8}


@pytest.mark.soak
def test_a_reserved_pool_of_0_nodes_is_not_called_validated(sandbox):
    config = config_of(pools=[ONE[0] | {"nodes": 0}])
    summary = up(config, skip_preflight=True)
    assert [(check.status, check.reason) for check in summary.checks] == [("skipped", "its size is 0 nodes")]
    assert (summary.status, accelerator_nodes(config)) == ("degraded", [])
    seen = status(config)
    assert (seen.slices[0].health, seen.headline) == ("waiting", "0 of 1 node pools are ready.")
    assert "No machine runs in train-0, whose size is 0 nodes, so nothing was checked there." in summary.notes
    assert (seen.status, seen.slices[0].next) == ("degraded", "Nothing, until its pool is given a size above 0 nodes.")
