import pytest

from hightide.workloads.progress import latest_checkpoint
from tests.rig import config_of, create_state_bucket, session_of

DONE, COMMITTED = "commit_success.txt", '{"init_timestamp_nsecs": 1, "commit_timestamp_nsecs": 2}'


@pytest.mark.parametrize(
    ("files", "step"),
    [
        ({}, -1),
        ({f"0/{DONE}": ""}, 0),
        ({f"9/{DONE}": "", f"10/{DONE}": "", f"11.orbax-checkpoint-tmp/{DONE}": ""}, 10),
        ({f"10/{DONE}": "", f"20/items/{DONE}": "", "20/_CHECKPOINT_METADATA": '{"commit_timestamp_nsecs": null}'}, 10),
        ({"10/_CHECKPOINT_METADATA": COMMITTED, "20/_CHECKPOINT_METADATA": "[", "30/_CHECKPOINT_METADATA": "[]"}, 10),
        ({f"step_00000005/{DONE}": "", **{f"{step}/items/data": "" for step in range(6, 16)}}, 5),
    ],
)
def test_only_a_committed_step_counts(google, files, step):
    create_state_bucket(session := session_of(config_of()))
    storage, bucket = session.cloud.storage, session.config.state_bucket_name
    for name, content in files.items():
        storage.write(bucket, f"run/{name}", content)
    storage.write(bucket, f"run2/99/{DONE}", "")
    assert latest_checkpoint(storage, bucket, "run/") == step
