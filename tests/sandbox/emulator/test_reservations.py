from datetime import UTC, datetime, timedelta

import pytest
from google.cloud import compute_v1

from tests.sandbox.emulator.rest import IN_ZONE, NEVER, POOLS, PROJECT, ZONE, Refused, eventually, reserved

TPU = {"name": "block", "zone": ZONE, "machine_type": "ct6e-standard-4t", "hosts": 2}
GPU = TPU | {"machine_type": "a3-ultragpu-8g"}
WHERE = {"project": PROJECT, "zone": ZONE}
RESERVATION = f"{IN_ZONE}/reservations/block"


def hours(count):
    return (datetime.now(UTC) + timedelta(hours=count)).isoformat()


def test_pools_consume_chips_and_supplying_again_grows_them(gke, connect):
    gke.sandbox.supply(PROJECT, [TPU])
    gke.pool("a", TPU["machine_type"], 2, reserved("block"))
    gke.pool("unreserved", TPU["machine_type"], 2)
    with pytest.raises(Refused, match=r"^429.*Reservation does not have enough resources"):
        gke.pool("b", TPU["machine_type"], 1, reserved("block"))
    gke.sandbox.supply(PROJECT, [TPU | {"hosts": 3}])
    gke.sandbox.supply(PROJECT, [TPU])
    gke.pool("b", TPU["machine_type"], 1, reserved(f"projects/{PROJECT}/reservations/block"))
    gke.do("DELETE", f"{POOLS}/a")
    chips = connect(compute_v1.ReservationsClient).get(reservation="block", **WHERE).aggregate_reservation
    counts = [each[0].accelerator.accelerator_count for each in (chips.reserved_resources, chips.in_use_resources)]
    assert counts == [12, 4]


@pytest.mark.parametrize(
    ("change", "value", "text"),
    [
        ({"machine_type": "a4-highgpu-8g"}, "block", "machine type is a4-highgpu-8g, not a3-ultragpu-8g"),
        ({"local_ssds": 16}, "block", "local SSD count is 16, not 32"),
        ({"zone": "us-central1-a"}, "block", "^404"),
        ({"project": "owner-project"}, "block", "^404"),
        ({"gone": True}, "block", "^404"),
        ({"specific": False}, "block", "cannot be consumed by name"),
        ({"available": 1}, "block", "^429"),
        ({"in_use": 1}, "block", "^429"),
        ({}, "block/reservationBlocks/absent", "^404"),
        ({}, f"projects/{PROJECT}/zones/{ZONE}/reservations/block", "^400"),
    ],
)
def test_a_reservation_must_match(gke, change, value, text):
    gke.sandbox.supply(PROJECT, [GPU])
    gke.sandbox.play({"reservations": [change]})
    with pytest.raises(Refused, match=text):
        gke.pool("a", GPU["machine_type"], 2, reserved(value))


def test_a_shared_reservation_may_be_unreadable_yet_usable(gke):
    gke.sandbox.play({"reservations": [GPU | {"project": "owner-project", "unreadable": True}]})
    gke.sandbox.supply(PROJECT, [GPU | {"project": "owner-project", "hosts": 9}])
    with pytest.raises(Refused, match=r"^403"):
        gke.get(RESERVATION.replace(PROJECT, "owner-project"))
    gke.pool("a", GPU["machine_type"], 2, reserved("projects/owner-project/reservations/block"))
    with pytest.raises(Refused, match=r"^429"):
        gke.do("POST", f"{POOLS}/a:setSize", {"nodeCount": 3})


def test_a_future_reservation_is_empty_then_full_then_gone_with_its_nodes(gke, connect):
    def status():
        return connect(compute_v1.FutureReservationsClient).get(future_reservation="spring", **WHERE).status

    gke.sandbox.supply(PROJECT, [GPU | {"future": True, "future_name": "spring", "start": hours(1), "end": hours(2)}])
    assert (gke.get(RESERVATION)["specificReservation"]["count"], status().procurement_status) == ("0", "PROCURING")
    gke.pool("a", GPU["machine_type"], 0, reserved("block"))
    gke.sandbox.play({"reservations": [{"start": hours(-1), "delay": NEVER}]})
    assert status().procurement_status == "PROVISIONING"
    with pytest.raises(Refused, match=r"^429"):
        gke.do("POST", f"{POOLS}/a:setSize", {"nodeCount": 2})
    gke.sandbox.play({"reservations": [{"start": hours(-1)}]})
    gke.do("POST", f"{POOLS}/a:setSize", {"nodeCount": 2})
    assert (gke.nodes(), status().procurement_status, status().fulfilled_count) == (2, "FULFILLED", 2)
    gke.sandbox.play({"reservations": [{"start": hours(-1), "end": hours(0)}]})
    eventually(lambda: gke.nodes() == 0)
    with pytest.raises(Refused, match=r"^404"):
        gke.get(RESERVATION)
    gke.do("DELETE", f"{POOLS}/a")


def test_a_degraded_sub_block_reports_its_full_count_and_falls_short(gke, connect):
    sub_blocks = [{"block": "b", "name": name, "hosts": 18} for name in ("s1", "s2")]
    gke.sandbox.supply(PROJECT, [TPU | {"machine_type": "a4x-highgpu-4g", "sub_blocks": sub_blocks}])
    gke.sandbox.play({"reservations": [{"degraded": {"s2": 2}}]})
    gke.pool("a", "a4x-highgpu-4g", 18, reserved("block/reservationBlocks/b/reservationSubBlocks/s1"))
    with pytest.raises(Refused, match=r"^operation"):
        gke.pool("b", "a4x-highgpu-4g", 18, reserved("block/reservationBlocks/b/reservationSubBlocks/s2"))
    found = connect(compute_v1.ReservationSubBlocksClient).list(
        parent_name="reservations/block/reservationBlocks/b", **WHERE
    )
    assert [(s.count, s.health_info.healthy_host_count, s.in_use_count) for s in found] == [(18, 18, 18), (18, 16, 16)]
    block = connect(compute_v1.ReservationBlocksClient).get(reservation="block", reservation_block="b", **WHERE)
    assert block.resource.health_info.degraded_sub_block_count == 1


def test_a_full_reservation_cannot_surge(gke):
    gke.sandbox.supply(PROJECT, [GPU])
    gke.pool("a", GPU["machine_type"], 2, reserved("block"))
    with pytest.raises(Refused, match=r"^operation.*surge"):
        gke.do("PUT", f"{POOLS}/a", {"diskSizeGb": "200"})
    gke.do("PUT", f"{POOLS}/a", {"diskSizeGb": "200", "upgradeSettings": {"maxUnavailable": 1}})
    assert gke.get(f"{POOLS}/a")["config"]["diskSizeGb"] == 200


def test_any_reservation_takes_an_open_one_and_falls_back(gke):
    gke.sandbox.play({"reservations": [GPU | {"specific": False}]})
    for name in "ab":
        gke.pool(name, GPU["machine_type"], 2)
    assert (gke.nodes(), gke.get(RESERVATION)["specificReservation"]["inUseCount"]) == (4, "2")
