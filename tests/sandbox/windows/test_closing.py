import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hightide.resources import queues
from hightide.resources.pods import DRAIN_ANNOTATION
from hightide.spec.loading import as_data
from hightide.windows.phase import NothingToDo
from tests.rig import BUCKET, eventually, kinds, kubernetes_of, names, session_of, start_pod, up
from tests.sandbox.windows.rig import OUTLIVE_A_CLOSE, RESERVED, Window, accelerator_nodes, opened, window_config

ONE = [RESERVED | {"count": 1}]


def test_the_drain_holds_the_queue_gives_notice_and_evicts_only_after_the_checkpoint_period(sandbox):
    config = window_config(window={"checkpoint_period": "8s"}, addons={"kueue": True}, storage=[BUCKET])
    window, kubernetes = opened(config), kubernetes_of(config)
    stubborn, polite = start_pod(config, "train-0", "stubborn"), start_pod(config, "train-1", "polite")
    with ThreadPoolExecutor() as background:
        drained = background.submit(window.drain)
        for pod in stubborn, polite:
            eventually(lambda pod=pod: DRAIN_ANNOTATION in kubernetes.get(pod)["metadata"].get("annotations", {}))
        assert "deletionTimestamp" not in kubernetes.get(stubborn)["metadata"]
        assert all(node["spec"]["unschedulable"] for node in accelerator_nodes(config))
        kubernetes.delete(polite)
    assert drained.result().notes == ["Cut off: Pod default/stubborn"]
    assert kubernetes.get(queues.cluster_queue(config, {}, False).body)["spec"]["stopPolicy"] == "Hold"
    eventually(lambda: kubernetes.get(stubborn) is None)

    bucket = config.storage_name(config.storage[0])
    session_of(config).cloud.storage.write(bucket, "checkpoint", "weights")
    assert window.close().status == "down"
    assert kinds(sandbox) == OUTLIVE_A_CLOSE
    assert session_of(config).cloud.storage.read(bucket, "checkpoint").content == b"weights"
    with pytest.raises(NothingToDo, match="closed"):
        window.close()


def test_a_close_spares_the_next_window_and_the_last_one_takes_the_cluster(sandbox):
    first = opened(window_config(starts_in=-60, pools=ONE))
    second = opened(config := window_config(pools=[ONE[0] | {"reservation": "next"}]))
    (pool,) = second.record.slices
    job, _ = start_pod(config, pool), start_pod(config, "train-0", "late")
    assert first.close().status == "down"
    assert first.record.cut_off == ["Pod default/late"]
    assert [name for name in names(sandbox, "node_pool") if "train" in name] == [pool]
    assert kubernetes_of(config).get(job)["status"]["phase"] == "Running"
    sandbox.play({"api_unreachable": True})
    assert second.close().status == "down"
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


def test_the_cluster_stays_for_a_window_that_has_begun_before_any_of_its_runs(google):
    first, second = Window(window_config(starts_in=-60, pools=ONE)), Window(window_config(pools=ONE))
    up(first.config, cloud_only=True)
    assert first.close().notes == [f"The cluster stays for window {second.id}."]
    assert "cluster" in kinds(google)
    assert second.record.state == "staged"


@pytest.mark.soak
def test_a_close_takes_over_from_an_opening_that_is_still_running(sandbox):
    sandbox.play({"hosts": [{"fault": "hang"}]})
    window = Window(window_config(pools=ONE))
    with ThreadPoolExecutor() as background:
        opening = background.submit(window.open)
        eventually(lambda: window.states["train-0"] == "validating")
        assert window.close().status == "down"
    assert isinstance(opening.exception(), NothingToDo)
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


@pytest.mark.soak
def test_an_incomplete_close_alerts_and_the_second_close_finishes(google):
    window = Window(window_config(pools=ONE))
    up(window.config, cloud_only=True)
    google.play({"denied_permissions": ["compute.networks.delete"]})
    assert window.close().status == "incomplete"
    assert "cluster" not in kinds(google)
    google.play({"denied_permissions": []})
    assert window.close().status == "down"
    assert window.alert_kinds == ["teardown incomplete", "teardown complete"]
    assert "compute.networks.delete" in window.alerts[0][1]


@pytest.mark.soak
def test_down_overdue_closes_only_what_has_ended_and_needs_no_prefect(google, cli, tmp_path):
    window = Window(window_config(pools=ONE))
    up(window.config, cloud_only=True)
    (tmp_path / "run.yaml").write_text(json.dumps(as_data(window.config)))

    def backstop():
        done = cli(
            "down", "run.yaml", "--overdue", "--sandbox", "--json", env={"PREFECT_API_URL": "http://127.0.0.1:9"}
        )
        return done.returncode, json.loads(done.stdout)["status"]

    assert backstop() == (0, "nothing overdue")
    assert "train-0" in names(google, "node_pool")
    window.move(end=-1)
    assert backstop() == (0, "down")
    assert kinds(google) == OUTLIVE_A_CLOSE
    assert asyncio.run(session_of(window.config).read()).windows[window.id].state == "closed"
