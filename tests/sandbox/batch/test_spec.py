import json

import pytest

from hightide.spec import batch_fields, batch_rules
from hightide.spec.batch import MARK, JobName, bundled, load_job
from hightide.spec.problems import InputError
from tests.sandbox.batch.jobs import RESERVATION, RESTRICTED, job, request

SHORT = "zone: us-central1-a\nmachine_type: ct5p-hightpu-4t\n"
SCRIPT = SHORT + "script: echo hi\n"


def task_of(loaded):
    return loaded.body["taskGroups"][0]["taskSpec"]


def policy_of(loaded):
    return loaded.body["allocationPolicy"]["instances"][0]["policy"]


@pytest.mark.parametrize("machine", batch_rules.MACHINE_TYPES)
def test_gclouds_json_gains_only_our_label(machine):
    loaded = job(machineType=machine)
    assert loaded.body == request(machineType=machine) | {"labels": {MARK: loaded.digest}}
    assert (loaded.location, loaded.warnings) == ("us-central1", [])


@pytest.mark.parametrize(("body", "reason"), RESTRICTED.values(), ids=RESTRICTED)
def test_a_restriction_is_refused_with_its_reason(body, reason):
    with pytest.raises(InputError, match=reason):
        load_job(json.dumps(body))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCRIPT + "topology: 2x2x4", "job:4: topology: .*single-host"),
        (SCRIPT + "capacity: flex-start", "job:4: capacity: .*flex-start"),
        (SCRIPT + "capacity: spot\nreservation: r", "job:5: reservation: Spot VMs cannot"),
        (SCRIPT + "capacity: reservation-bound", "reservation: .*must name"),
        (SCRIPT + "capacity: on-demand\nreservation: r", "uses no reservation"),
        (SCRIPT.replace("ct5p-hightpu-4t", "n2-standard-8"), "job:2: machine_type: `n2-standard-8` is not supported"),
        (SCRIPT.replace("us-central1-a", "[us-central1-a, us-central1-b]"), "exactly one zone"),
        (SCRIPT.replace("us-central1-a", "us-central1"), "must be a zone"),
        (SCRIPT + "image: debian", "either `script` or `image`"),
        (SCRIPT + "taks: 3", "did you mean `tasks`"),
        (SHORT + 'image: debian\ncommand: echo "open', "job:4: command: No closing quotation"),
        (json.dumps(request(tpuTopology="2x2x4")), "single-host"),
        (json.dumps(request(machineTyp="x"), indent=1), r"job:2\d: .*did you mean `machineType`"),
        (json.dumps(request(provisioningModel="spot")), "must be one of STANDARD, SPOT"),
        (json.dumps(request(group={"taskCount": "three"})), "whole number"),
        (json.dumps(request(task={"maxRunDuration": "1h"})), "such as `3600s`"),
        (json.dumps(request() | {"taskGroups": {}}), "must be a list"),
        ('{"taskGroups": [], "taskGroups": []}', "already set"),
        ('{"taskGroups": [null]}', "must be an object"),
        ("[1]\n", "must be a mapping"),
        ("spot-containr", "did you mean `spot-container`"),
    ],
)
def test_bad_input_is_named_with_its_place(text, message):
    with pytest.raises(InputError, match=message):
        load_job(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"location": "us-east5"}, "not in the location us-east5"),
        ({"location": "us-central1-a"}, "must be a region"),
        ({"name": "My_Job"}, "lowercase"),
        ({"project": "a/b"}, "a project id"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        load_job(SCRIPT, **options)


@pytest.mark.parametrize(
    "part", ["", "/reservationBlocks/b", "/reservationSubBlocks/s", "/reservationBlocks/b/reservationSubBlocks/s"]
)
def test_reservation_paths_pass_through(part):
    policy = policy_of(load_job(f"{SCRIPT}reservation: {RESERVATION}{part}"))
    assert (policy["provisioningModel"], policy["reservation"]) == ("RESERVATION_BOUND", RESERVATION + part)


def test_on_demand_stays_out_of_reservations():
    assert policy_of(load_job(SCRIPT))["reservation"] == "NO_RESERVATION"


def test_the_short_form_in_full():
    loaded = load_job(
        SHORT + "image: debian:12\ncommand: sh -c 'echo $A' ''\nenv: {A: 1.10, B: '', C: no}\ntimeout: 1h30m\n"
        "retries: 2\nretry_on: [7]\nstorage: [{bucket: 'gs://data', mount: /mnt/disks/data}]\ntopology: 2x2x1"
    )
    assert task_of(loaded) == {
        "runnables": [{"container": {"imageUri": "debian:12", "entrypoint": "sh", "commands": ["-c", "echo $A", ""]}}],
        "environment": {"variables": {"A": "1.10", "B": "", "C": "no"}},
        "maxRunDuration": "5400s",
        "maxRetryCount": 2,
        "lifecyclePolicies": [{"action": "RETRY_TASK", "actionCondition": {"exitCodes": [7]}}],
        "volumes": [{"gcs": {"remotePath": "data"}, "mountPath": "/mnt/disks/data"}],
    }


def test_spot_retries_preemption_unless_the_file_decides():
    assert task_of(job(provisioningModel="SPOT"))["lifecyclePolicies"][0]["actionCondition"] == {"exitCodes": [50001]}
    for decided in (
        job(provisioningModel="SPOT", task={"maxRetryCount": 0}),
        load_job(SCRIPT + "capacity: spot\nretries: 0"),
    ):
        assert task_of(decided)["maxRetryCount"] == 0
        assert "lifecyclePolicies" not in task_of(decided)


def test_the_id_follows_the_content_and_not_its_spelling(tmp_path):
    body = request(task={"runnables": [{"script": {"text": "echo 🌊"}}]})
    respelt = (
        json.dumps(body, indent="\t", sort_keys=True).replace("taskCount", "task_count").replace('"STANDARD"', "1")
    )
    (tmp_path / "job.json").write_text(respelt.replace(": 3", ': "3"'), "utf-8-sig", newline="\r\n")
    first, second = load_job(json.dumps(body, ensure_ascii=False)), load_job(str(tmp_path / "job.json"))
    assert (first.name, first.body) == (second.name, second.body)
    assert first.name != job().name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n\t"taskGroups": []\n\t"labels": {}\n}', "3: not valid JSON: Expecting ','"),
        ('// ours\n{\n"taskGroups": []}', "1: not valid JSON: Expecting value, found '// ours'"),
        ('```json\n{"taskGroups": []}\n```', "1: not valid JSON: Expecting value, found '```json'"),
        ('{"taskGroups": [', "1: not valid JSON: Expecting value, but the text ends"),
        ("\n", "1: the file is empty"),
    ],
)
def test_broken_json_is_called_json(tmp_path, text, message):
    (tmp_path / "job.json").write_text(text)
    with pytest.raises(InputError, match=rf"job\.json:{message}"):
        load_job(str(tmp_path / "job.json"))


@pytest.mark.parametrize("name", bundled())
def test_a_rendered_job_reads_back_as_itself(name):
    loaded = load_job(name)
    assert load_job(json.dumps(loaded.body)).body == loaded.body
    assert loaded.warnings == []


def test_doubtful_jobs_get_warnings():
    body = request(group={"parallelism": 2, "requireHostsFile": True}) | {"logsPolicy": {}}
    warnings = " ".join(map(str, load_job(json.dumps(body)).warnings))
    assert all(word in warnings for word in ("CLOUD_LOGGING", "taskCountPerNode", "single-host"))


def test_a_job_is_named_by_id_or_in_full():
    name = JobName.parse("j", "example-project", "us-east5")
    assert JobName.parse(str(name)) == name
    with pytest.raises(InputError, match="give --location"):
        JobName.parse("j", "example-project")
    with pytest.raises(InputError, match="lowercase"):
        JobName.parse('j" OR "', "example-project", "us-east5")


def test_our_table_of_fields_is_googles():
    from google.cloud.batch_v1 import Job

    def shape(field):
        message = field.message_type
        if message and message.GetOptions().map_entry:
            return batch_fields.TEXTS
        if message:
            one = (
                batch_fields.SECONDS if message.name == "Duration" else {f.json_name: shape(f) for f in message.fields}
            )
        elif field.enum_type:
            one = tuple(value.name for _, value in sorted(field.enum_type.values_by_number.items()))
        else:
            one = {field.TYPE_STRING: str, field.TYPE_BOOL: bool}.get(field.type, int)
        return [one] if field.is_repeated else one

    fields = [field for field in Job.pb().DESCRIPTOR.fields if field.json_name not in batch_fields.OUTPUT_ONLY]
    assert {field.json_name: shape(field) for field in fields} == batch_fields.JOB
