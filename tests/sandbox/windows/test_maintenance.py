"""Host maintenance as the reservations announce it, and as pods that are not hightide's hear of it."""

from datetime import timedelta

import pytest

from hightide.checks.maintenance import is_in_maintenance
from hightide.cloud.maintenance import upcoming
from hightide.cloud.reservations import reservation
from hightide.flows.closing import give_notice_or_evict
from hightide.reporting.metrics import _of_window
from hightide.resources.graceful_termination import CONFIG_MAP, FILE
from hightide.spec.reservations import ReservationPath
from hightide.state.stored import now
from hightide.workloads.keeper import Keeper
from tests.rig import config_of, eventually, kubernetes_of, must_be_up, plan, session_of, start_pod, status
from tests.sandbox.windows.rig import ONE, Window, accelerator_nodes, is_running, notice_of, opened, window_config

ZONE = "us-central1-c"
DENSE = {
    "name": "block",
    "zone": ZONE,
    "machine_type": "tpu7x-standard-4t",
    "hosts": 6,
    "sub_blocks": [{"block": f"b-{name[0]}", "name": f"s-{name}", "hosts": 2} for name in ("11", "12", "21")],
}


def announce(sandbox, seconds, **keys):
    start = now().replace(microsecond=0) + timedelta(seconds=seconds)
    sandbox.play({"maintenance": [{"at": start.isoformat()} | keys]})
    return start


@pytest.mark.parametrize(
    ("used", "concerns"),
    [
        ("", True),
        ("/reservationBlocks/b-1", True),
        ("/reservationBlocks/b-2", False),
        ("/reservationBlocks/b-1/reservationSubBlocks/s-11", False),
    ],
)
def test_a_sub_blocks_maintenance_concerns_only_those_who_may_use_it(sandbox, used, concerns):
    sandbox.play({"reservations": [DENSE]})
    start, google = announce(sandbox, 3600, sub_block="s-12"), session_of(config_of()).cloud.google
    path = ReservationPath.parse(f"projects/example-project/reservations/block{used}")
    found = upcoming(google, reservation(google, path, ZONE), ZONE, {path})
    assert [(one.place.sub_block, one.start) for one in found] == [("s-12", start)] * concerns


def test_a_window_that_has_not_begun_is_told_once_and_again_when_it_moves(sandbox):
    sandbox.play({"reservations": [DENSE]})
    window = Window(window_config(starts_in=86400, pools=ONE))

    def preflight():
        window.run(lambda phase: phase.look("preflight"))

    announce(sandbox, 3600)
    preflight()
    first = announce(sandbox, 86400 + 600)
    preflight()
    preflight()
    moved = announce(sandbox, 86400 + 1200)
    preflight()
    sandbox.play({"denied_permissions": ["compute.reservationBlocks.list"]})
    preflight()
    assert window.alert_kinds == ["maintenance announced"] * 2
    assert f"It has moved from {first:%Y-%m-%d %H:%M} UTC." in window.alerts[1][1]
    samples = {sample.name: sample.value for sample in _of_window({}, window.record, now())}
    assert samples["window_maintenance_timestamp_seconds"] == moved.replace(second=0).timestamp()


@pytest.mark.soak
def test_a_users_pod_is_told_and_never_stopped_and_the_drains_notice_comes_first(sandbox):
    window = opened(config := window_config(pools=ONE))
    pod = start_pod(config, "train-0")
    sandbox.play({"denied_permissions": ["compute.reservations.get"]})
    start = announce(sandbox, 300)
    window.look()
    assert notice_of(config, pod) == f"{start - timedelta(seconds=3):%Y-%m-%dT%H:%M:%SZ}"
    sandbox.play({"maintenance": []})
    window.look()
    assert (notice_of(config, pod), is_running(config, pod)) == (None, True)
    assert window.alert_kinds == ["ready", "maintenance announced", "maintenance cancelled"]

    announce(sandbox, 400)
    window.look()
    window.end_in(window.record.terms.drain_before)

    async def drain(phase):
        await phase.work("drain", lambda begun: give_notice_or_evict(phase, begun))
        await Keeper(phase).look()

    window.run(drain)
    assert notice_of(config, pod) == f"{window.record.evict_at:%Y-%m-%dT%H:%M:%SZ}"
    sandbox.play({"maintenance": [{}]})
    eventually(lambda: not accelerator_nodes(config))
    window.close()
    assert window.record.state == "closed"


def test_graceful_termination_is_turned_on_and_what_others_have_set_stays(sandbox):
    must_be_up(config := config_of(pools=ONE), skip_preflight=True)
    kubernetes = kubernetes_of(config)
    assert (kubernetes.get(CONFIG_MAP)["data"], plan(config).changes) == ({FILE: "gracefulTermination: true\n"}, [])

    def written_by_others(text):
        kubernetes.delete(CONFIG_MAP)
        kubernetes.create(CONFIG_MAP | {"data": {FILE: text, "theirs": "kept"}})
        must_be_up(config, skip_preflight=True)
        assert (plan(config).changes, kubernetes.get(CONFIG_MAP)["data"]["theirs"]) == ([], "kept")
        return kubernetes.get(CONFIG_MAP)["data"][FILE]

    # As a cluster that an earlier release made.
    kubernetes.delete(CONFIG_MAP)
    assert (status(config).status, plan(config, cloud_only=True).changes) == ("ready", [])
    assert [(one.action, one.stops) for one in plan(config).changes] == [("update", [])]
    assert written_by_others("other: 1  # why\n") == "other: 1  # why\ngracefulTermination: true\n"
    assert written_by_others("gracefulTermination: false\n") == "gracefulTermination: false\n"

    # Now that it is off, the sandbox's GKE gives no sign.
    pod = start_pod(config, "train-0")
    sandbox.play({"maintenance": [{"recreates": False}]})
    eventually(lambda: status(config).slices[0].ready_nodes == 0)
    assert not any(map(is_in_maintenance, accelerator_nodes(config)))
    assert "deletionTimestamp" not in kubernetes.get(pod)["metadata"]
