"""Whole windows in real time, on a real Prefect server and worker."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

import httpx
import pytest
from prefect.workers.process import ProcessWorker

from hightide.local import programs
from hightide.spec.loading import as_data
from hightide.state.stored import now
from tests.rig import (
    BUCKET,
    REPOSITORY,
    SLICE,
    config_of,
    eventually,
    kinds,
    kubernetes_of,
    must_be_up,
    names,
    record_of,
    start_pod,
    writes,
)
from tests.sandbox.windows.rig import (
    OUTLIVE_A_CLOSE,
    RESERVED,
    accelerator_nodes,
    deleted_pools,
    slice_states,
    window_config,
)
from tests.served import Prefect, kill

BRISK = {"drain_before": "16s", "close_before": "10s"}
ALERTED = BRISK | {"alerts": {"notify": ["custom-webhook/ops"]}}
PHASES = ("stage", "open", "watch", "drain", "close")
ONE = [RESERVED | {"count": 1}]
DIE_WITH_THE_LOCK = """
import os, sys
from hightide.session import Session, connect
from hightide.spec.config import Config
Session(Config.model_validate_json(sys.argv[1]), connect(True)).state.lock("watch").acquire()
os._exit(0)
"""


def await_usable(config, window, count):
    eventually(lambda: list(slice_states(config, window).values()).count("usable") == count, 200, pause=1)


def sleep_until(moment):
    time.sleep(max(0, (moment - now()).total_seconds()))


def kinds_of(alerts):
    return [subject.rpartition(": ")[2] for subject in alerts]


@pytest.mark.realtime
def test_a_reservation_window_runs_from_staging_to_teardown(sandbox, prefect, alerts):
    with prefect.serving():
        start = now().replace(microsecond=0) + timedelta(seconds=70)
        end, delivery = start + timedelta(seconds=45), start + timedelta(seconds=4)
        sandbox.play({"reservations": [{"start": start, "end": end, "delay": 4 * sandbox.speed}]})
        config = config_of(pools=[RESERVED], storage=[BUCKET], window=ALERTED | {"future_reservation": "block"})
        window = prefect.schedule(config)
        assert prefect.await_end(window, "stage") == {"stage": "Completed"}
        sleep_until(start - timedelta(seconds=1))
        assert not accelerator_nodes(config)
        assert prefect.await_end(window, *PHASES) == dict.fromkeys(PHASES, "Completed")
    first_request = min(one["time"] for one in sandbox.requests() if ":setSize" in one["path"])
    assert 0 <= first_request - delivery.timestamp() <= 5
    assert kinds(sandbox) == OUTLIVE_A_CLOSE
    assert kinds_of(alerts) == ["staging", "ready"]
    deadlines = {"tags": {"all_": [f"hightide-booking:{window.booking}", "hightide-alert:custom-webhook/ops"]}}
    assert [one["state_type"] for one in prefect.post("/flow_runs/filter", {"flow_runs": deadlines})] == [
        "CANCELLED"
    ] * 2

    (ledger,) = prefect.hightide("report", config, "--html", "report.html")["windows"]
    assert ledger["paid_chip_hours"] == pytest.approx(16 * 45 / 3600)
    assert 0 < ledger["usable_chip_hours"] < ledger["paid_chip_hours"]
    assert window.id in (prefect.folder / "report.html").read_text()
    assert "Ledger" in prefect.http.get("/artifacts/test-report/latest").json()["data"]


@pytest.mark.soak
@pytest.mark.realtime
def test_a_window_opens_and_closes_although_the_worker_is_killed_during_open(sandbox, prefect):
    sandbox.play({"check_seconds": 5})
    with prefect.serving() as serve:
        config = window_config(starts_in=40, lasts=175, window=BRISK, pools=[SLICE | {"count": 2, "capacity": "spot"}])
        window = prefect.schedule(config)
        prefect.await_end(window, "stage")
        sleep_until(window.start - timedelta(seconds=1))
        assert not accelerator_nodes(config)
        eventually(lambda: {"starting", "validating"} & set(slice_states(config, window).values()))
        kill(serve.children(recursive=True))
        assert "usable" not in slice_states(config, window).values()
        await_usable(config, window, 2)
        assert prefect.await_end(window, *PHASES) == dict.fromkeys(PHASES, "Completed")
    assert prefect.runs(window)["open"]["run_count"] == 2
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


@pytest.mark.soak
@pytest.mark.realtime
def test_a_job_in_the_second_of_two_windows_survives_the_close_of_the_first(sandbox, prefect):
    with prefect.serving():
        early = window_config(starts_in=50, lasts=60, window=BRISK | {"close_before": "15s"}, pools=ONE)
        times = {"start": early.window.end, "end": early.window.end + timedelta(seconds=75)}
        late = config_of(pools=[ONE[0] | {"reservation": "next"}], window=BRISK | times)
        first, second = prefect.schedule(early), prefect.schedule(late)
        # The first window's pool is slow to go, so its close is still at work when the second's job starts.
        sandbox.play({"durations": {"node_pool_delete": 55 * sandbox.speed}})
        await_usable(late, second, 1)
        job = start_pod(late, *second.slices)
        assert record_of(late).windows[first.id].state == "closing"
        sandbox.play({"durations": {}})
        assert prefect.await_end(first, "close") == {"close": "Completed"}
        assert deleted_pools(sandbox) == ["train-0"]
        assert kubernetes_of(late).get(job)["status"]["phase"] == "Running"
        assert prefect.await_end(second, *PHASES) == dict.fromkeys(PHASES, "Completed")
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


@pytest.mark.soak
def test_three_slices_are_released_while_the_fourth_waits_out_a_stockout(sandbox, prefect, alerts):
    sandbox.play({"pools": [{"name": "train-2", "fault": "stockout", "recovers": False}]})
    with prefect.serving():
        config = window_config(window=ALERTED, pools=[RESERVED | {"count": 4}])
        window = prefect.schedule(config)
        assert prefect.await_end(window, "open") == {"open": "Degraded"}
        eventually(lambda: deleted_pools(sandbox).count("train-2") >= 4)
        assert sorted(record_of(config).released) == ["train-0", "train-1", "train-3"]
        assert kinds_of(alerts) == ["degraded"]
        sandbox.play({"pools": []})
        await_usable(config, window, 4)
        eventually(lambda: len(alerts) > 1)
    assert kinds_of(alerts) == ["degraded", "repaired"]
    assert set(deleted_pools(sandbox)) == {"train-2"}


@pytest.mark.soak
def test_pools_in_error_are_judged_by_their_nodes_and_get_a_grace_period(sandbox, prefect):
    healing, ailing = {"name": "train-0", "fault": "error"}, {"name": "train-1", "fault": "error-ready"}
    sandbox.play({"pools": [healing, ailing]})
    with prefect.serving():
        config = window_config(window={"repair": {"grace": f"{120 * sandbox.speed:.0f}s"}})
        window = prefect.schedule(config)
        prefect.await_end(window, "open")
        time.sleep(5)
        assert slice_states(config, window) == {"train-0": "dead", "train-1": "usable"}
        sandbox.play({"pools": [ailing]})
        await_usable(config, window, 2)
    assert not deleted_pools(sandbox)


@pytest.mark.soak
@pytest.mark.realtime
def test_a_missed_window_alerts_with_no_worker_and_its_late_runs_spare_the_next(sandbox, prefect, alerts):
    soon = {"notify": ["custom-webhook/ops"], "not_ready_after": "1s", "overdue_after": "1s"}
    missed = prefect.schedule(window_config(5, 30, {"drain_before": "2s", "close_before": "1s", "alerts": soon}), False)
    config = window_config(starts_in=25)
    current = prefect.schedule(config, has_worker=False)
    eventually(lambda: len(alerts) == 2, 120)
    assert kinds_of(alerts) == ["not ready in time after the start", "teardown overdue"]
    with prefect.serving():
        # The first of its late runs closes it, and cancels those that no worker has taken yet.
        endings = set(prefect.await_end(missed, *prefect.runs(missed)).values())
        assert endings - {"Cancelled"} == {"Completed"}
        assert prefect.await_end(current, "open") == {"open": "Completed"}
    assert [name for name in names(sandbox, "node_pool") if "train" in name] == sorted(current.slices)
    assert set(slice_states(config, current).values()) == {"usable"}
    assert not [one for one in writes(sandbox.requests()) if one["method"] == "DELETE"]
    assert record_of(config).windows[missed.id].state == "closed"


@pytest.mark.soak
@pytest.mark.realtime
def test_teardown_is_on_time_despite_stranded_runs_and_a_dead_holder_of_the_lock(sandbox, prefect):
    config = window_config(lasts=110, window={"drain_before": "40s", "close_before": "30s"}, pools=ONE)
    window = prefect.schedule(config, has_worker=False)
    must_be_up(config)
    runs = prefect.runs(window)
    for phase in "open", "watch", "drain":
        prefect.force(runs[phase], "CANCELLED")
    with prefect.serving():
        sleep_until(window.end - timedelta(seconds=38))
        prefect.force(runs["drain"], "PENDING")
        prefect.force(runs["watch"], "RUNNING")
        subprocess.run([sys.executable, "-c", DIE_WITH_THE_LOCK, json.dumps(as_data(config))], check=True)
        assert prefect.await_end(window, "close") == {"close": "Completed"}
    (deletion,) = (one for one in writes(sandbox.requests()) if one["method"] == "DELETE" and "train-0" in one["path"])
    assert deletion["time"] < window.end.timestamp()
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def postgresql(folder):
    tools, port = programs.install("postgresql", ["postgresql >=16"]) / "bin", free_port()
    # PostgreSQL refuses to run as root.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    subprocess.run([*as_user, tools / "initdb", "-D", folder, "-U", "prefect", "-E", "UTF8", "--no-sync"], check=True)
    control = [*as_user, tools / "pg_ctl", "-D", folder, "-l", folder / "log", "-w"]
    subprocess.run([*control, "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start"], check=True)
    try:
        yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
    finally:
        subprocess.run([*control, "-m", "immediate", "stop"], check=True)


@pytest.mark.soak
@pytest.mark.realtime
def test_a_window_runs_on_a_teams_postgresql_server_with_two_workers(sandbox, tmp_path):
    def is_up():
        with suppress(httpx.TransportError):
            return team.http.get("/health").is_success

    with ExitStack() as stack:
        port = free_port()
        team = Prefect(
            tmp_path,
            PREFECT_API_URL=f"http://127.0.0.1:{port}/api",
            PREFECT_HOME=str(tmp_path / "prefect"),
            PREFECT_SERVER_API_AUTH_STRING=os.environ["PREFECT_API_AUTH_STRING"],
            PREFECT_SERVER_DATABASE_CONNECTION_URL=stack.enter_context(postgresql(tmp_path / "database")),
            PREFECT_WORKER_QUERY_SECONDS="2",
            HIGHTIDE_WORK_POOL="team",
        )
        stack.enter_context(team.process("prefect", "server", "start", "--no-ui", "--host=127.0.0.1", "--port", port))
        eventually(is_up)
        # Not with `prefect work-pool create`, for which the server fetches its templates from the internet.
        template = ProcessWorker.get_default_base_job_template()
        team.post("/work_pools/", {"name": "team", "type": "process", "base_job_template": template})
        deployed = team.run("prefect", "--no-prompt", "deploy", "--all", cwd=REPOSITORY)
        assert deployed.returncode == 0, deployed.stdout
        for name in "one", "two":
            stack.enter_context(team.process("prefect", "worker", "start", "-p", "team", "-n", name, says="started"))
        config = window_config(starts_in=45, lasts=65, window=BRISK)
        window = team.schedule(config)
        await_usable(config, window, 2)
        assert team.await_end(window, *PHASES) == dict.fromkeys(PHASES, "Completed")
        assert {one["run_count"] for phase, one in team.runs(window).items() if phase in PHASES} == {1}
        assert len(team.post("/work_pools/team/workers/filter")) == 2
    assert not list(tmp_path.rglob("*.db"))
    assert kinds(sandbox) == OUTLIVE_A_CLOSE


@pytest.mark.soak
def test_the_window_demo_repairs_a_slice_and_writes_the_report(cli, tmp_path):
    done = cli("demo", "--window", "--json")
    assert done.returncode == 0, done.stderr
    (ledger,) = json.loads(done.stdout)["windows"]
    assert [one["repairs"] for one in ledger["slices"]] == [0, 1]
    assert "is not Ready" in (tmp_path / "hightide-report.html").read_text()
