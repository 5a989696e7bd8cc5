"""`hightide capacity`, through Google's client to the sandbox's calendar."""

import json
import re
from datetime import timedelta

import pytest
import yaml

from hightide.cloud.errors import Denied
from hightide.reporting.capacity import find_capacity, question_of
from hightide.session import connect
from hightide.state.stored import now
from tests.rig import REPOSITORY, SLICE, config_of

GPU = {"name": "gpu", "machine_type": "a3-highgpu-8g", "nodes": 2}
A, B, C, F = (f"us-central1-{letter}" for letter in "abcf")


def ask(sandbox, calendar, pools=(SLICE,), window=None, **options):
    sandbox.play({"calendar": calendar})
    question = question_of(config_of(pools=list(pools), window=window), **options)
    return find_capacity(question, connect(sandbox=True), now())


def day(moment):
    return (moment.date() - now().date()).days


def test_each_zone_gets_its_own_times_and_the_pools_zone_is_preferred(google):
    calendar = [{"zone": A, "from_day": 3}, {"zone": B, "count": 4}, {"zone": C, "from_day": 12}]
    found = ask(google, calendar, days=7)
    (wanted,) = found.reservations
    assert [(one.zone, one.status, one.start and day(one.start)) for one in wanted.zones] == [
        (A, "available", 3),
        (B, "no capacity", None),
        (C, "available", 12),
        (F, "not offered", None),
    ]
    assert (found.exit_status, wanted.booking.zone, day(wanted.booking.end)) == (0, C, 19)
    for options in {"zone": A}, {"within": 10}:
        found = ask(google, calendar, **options)
        assert (found.reservations[0].booking.zone, found.edits[0].key, found.edits[0].value) == (A, "zone", A)


def test_every_kind_is_asked_for_within_the_sandboxs_own_limits(google):
    types = ["tpu7x-standard-4t", "ct6e-standard-4t", "ct5p-hightpu-4t", "h4d-highmem-192"]
    types += ["a4-highgpu-8g", "a3-ultragpu-8g", "a3-megagpu-8g", "a3-highgpu-8g"]
    pools = [{"name": f"pool{n}", "machine_type": name, "nodes": 3} for n, name in enumerate(types)]
    found = ask(google, None, pools, days=90)
    assert found.status == "available"
    assert [one.count for one in found.reservations] == [16, 16, 16, 3, 3, 3, 3, 3]


def test_a_windows_own_times_are_asked_for(google):
    start = now().replace(microsecond=0) + timedelta(days=9)
    booking = ask(google, None, window={"start": start, "end": start + timedelta(hours=30)}).reservations[0].booking
    assert (booking.start, booking.end) == (start, start + timedelta(hours=30))


def test_reservations_of_two_kinds_start_together_if_they_can(google):
    tpus, gpus = {"kind": "tpu7x", "from_day": 5, "until_day": 8}, {"kind": "a3-*", "from_day": 10}
    found = ask(google, [tpus, gpus, {"kind": "tpu7x", "from_day": 20}], [SLICE, GPU])
    assert (found.exit_status, [day(one.booking.start) for one in found.reservations]) == (0, [20, 20])
    found = ask(google, [tpus, gpus], [SLICE, GPU])
    assert (found.exit_status, [day(one.booking.start) for one in found.reservations]) == (3, [5, 10])
    assert any("different times" in note for note in found.notes)


@pytest.mark.parametrize(
    ("calendar", "options", "reason"),
    [
        ([], {}, "No zone of us-central1 offers"),
        ([{"count": 1}], {}, "Nothing fits in us-central1 "),
        ([{"until_day": 9}], {"days": 7}, "Nothing fits"),
        ([{"from_day": 61}], {}, "Nothing fits"),
        ([{"zone": A}], {"zone": B}, "another `--zone`"),
        (None, {"within": 2}, "from 87 hours to 60 days ahead"),
    ],
)
def test_nothing_fits(google, calendar, options, reason):
    found = ask(google, calendar, [GPU], **options)
    assert (found.exit_status, found.edits, found.reservations[0].booking) == (1, [], None)
    assert reason in found.reservations[0].reason


def test_a_pool_that_cannot_be_booked_makes_the_answer_partial(google):
    found = ask(google, None, [SLICE, GPU | {"machine_type": "g2-standard-4"}])
    assert (found.exit_status, list(found.ineligible)) == (3, ["gpu"])


def test_faults_are_retried_and_a_refusal_names_the_role(google):
    google.play({"faults": {"rate": 0.4}})
    assert {one.status for one in ask(google, None).reservations[0].zones} == {"available"}
    google.play({"faults": None, "denied_permissions": ["compute.advice.*"]})
    with pytest.raises(Denied, match="futureReservationUser"):
        ask(google, None)


def test_the_guides_command_prints_what_the_guide_shows_and_only_asks(google, cli, tmp_path):
    def block(page, start):
        return re.search(rf"```\w+\n({re.escape(start)}.*?)```", (REPOSITORY / "docs" / page).read_text(), re.S)[1]

    def undated(text):
        return re.sub(r"20\d\d-?\d\d-?\d\d", "DATE", text).strip()

    google.play(yaml.safe_load(block("sandbox.md", "calendar:")))
    (tmp_path / "llm-run.yaml").write_text(block("capacity.md", "name:"))
    command, _, shown = block("capacity.md", "$ hightide").partition("\n")
    done = cli(*command.split()[2:], "--json")
    assert (done.returncode, undated(done.stderr)) == (0, undated(shown))
    booking = json.loads(done.stdout)["reservations"][0]["booking"]
    assert booking["command"] in done.stderr.replace(" \\\n    ", " ")
    assert {one["path"].rpartition("/us-central1/")[2] for one in google.requests()} == {"advice/calendarMode"}
    assert google.inventory() == []
