"""What a real Prefect server tells of a pool's workers, and what `serve` and `deploy` leave alone."""

import asyncio
import json
import threading
import uuid
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from hightide.cloud.errors import HightideError, Refused
from hightide.deployments import register, workers
from hightide.flows.schedule import book_window
from hightide.session import Session, connect
from hightide.spec.problems import InputError
from hightide.state.stored import now
from tests.rig import eventually, writes
from tests.sandbox.windows.rig import window_config

BRIEFLY = timedelta(seconds=4)
USER, KEY = "authorized_user", "service_account"


def why_no_worker(*patience):
    return asyncio.run(workers.why_no_worker(*patience))


def is_personal():
    return asyncio.run(workers.worker_has_personal_login())


def deployment(prefect, flow):
    return prefect.http.get(f"/deployments/name/{flow}/hightide").json()


class Pool:
    """A work pool that has the deployments. Its workers make the calls that Prefect's do, without starting up."""

    def __init__(self, prefect, kind="process"):
        self.prefect, self.name = prefect, f"team-{uuid.uuid4().hex[:6]}"
        self.path = f"/work_pools/{self.name}"
        prefect.post("/work_pools/", {"name": self.name, "type": kind})
        asyncio.run(register.deploy(self.name))

    def patch(self, path, **fields):
        self.prefect.http.patch(self.path + path, json=fields).raise_for_status()

    def heartbeat(self, worker="worker"):
        self.prefect.http.post(f"{self.path}/workers/heartbeat", json={"name": worker}).raise_for_status()

    def poll(self, *queues):
        wanted = {"work_queue_names": queues, "scheduled_before": now().isoformat()}
        return [found["flow_run"] for found in self.prefect.post(f"{self.path}/get_scheduled_flow_runs", wanted)]

    @contextmanager
    def polling(self, *queues, first_after=0, work=lambda run: None):
        stop = threading.Event()

        def loop():
            stop.wait(first_after)
            while not stop.wait(0.3):
                for run in self.poll(*queues):
                    work(run)

        self.heartbeat()
        (thread := threading.Thread(target=loop)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def undeployed(prefect):
    """No deployments before or after, as they would keep their pool and job variables for other tests."""

    def delete_all():
        for found in prefect.post("/deployments/filter"):
            prefect.http.delete(f"/deployments/{found['id']}").raise_for_status()

    delete_all()
    yield
    delete_all()


@pytest.fixture
def pool(prefect, undeployed):
    return Pool(prefect)


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "login.json"))
    return lambda kind: (tmp_path / "login.json").write_text(json.dumps({"type": kind}))


def test_only_a_worker_that_polls_the_queue_now_counts(prefect, pool):
    assert why_no_worker().startswith(f"No worker is running for work pool {pool.name}. Run `prefect worker start")
    prefect.post(f"{pool.path}/queues", {"name": "other"})
    with pool.polling("other"):
        assert "poll only other." in why_no_worker(BRIEFLY)
    with pool.polling(first_after=2):
        assert why_no_worker() == ""
        # When the server gets round to marking the queue as ready, it records that as one more poll.
        eventually(lambda: prefect.http.get(f"{pool.path}/queues/default").json()["status"] == "READY")
    assert "still shows one as online" in why_no_worker(BRIEFLY)


def test_a_pool_or_queue_that_gives_out_no_runs_is_named(pool):
    with pool.polling():
        for path, kind in ("", "work-pool"), ("/queues/default", "work-queue"):
            pool.patch(path, is_paused=True)
            assert f"`prefect {kind} resume" in why_no_worker()
            pool.patch(path, is_paused=False, concurrency_limit=0)
            assert f"`prefect {kind} clear-concurrency-limit" in why_no_worker()
            pool.patch(path, concurrency_limit=5)
            assert why_no_worker() == ""


def test_a_push_pool_needs_no_worker_but_deployments_need_a_pool(prefect, undeployed):
    assert "on no work pool" in why_no_worker()
    pool = Pool(prefect, "cloud-run:push")
    assert why_no_worker() == ""
    pool.patch("", is_paused=True)
    assert "is paused" in why_no_worker()


def test_one_personal_login_among_the_online_workers_counts(prefect, pool, log_in):
    def answer(worker, kind):
        log_in(kind)
        pool.heartbeat(worker)
        asyncio.run(workers.publish_login(worker))

    log_in(USER)
    assert not is_personal()
    answer("laptop", USER)
    answer("machine", KEY)
    assert is_personal()
    answer("laptop", KEY)
    assert not is_personal()
    answer("laptop", USER)
    prefect.http.delete(f"{pool.path}/workers/laptop").raise_for_status()
    assert not is_personal()


def test_a_real_window_is_not_left_to_a_personal_login_unless_that_is_accepted(google, pool, log_in):
    # The sandbox answers, on a connection whose runs would use the worker's own login.
    connection = replace(connect(sandbox=True), flow_parameters={"sandbox": False})

    def book(kind, **options):
        log_in(kind)
        pool.heartbeat()
        asyncio.run(workers.publish_login("worker"))
        # Those runs would go to Google, so a later check must stop every booking.
        asyncio.run(book_window(Session(window_config(), connection), replace="absent", **options))

    with pytest.raises(Refused, match=r"person's Google login.*allow.personal.login"):
        book(USER)
    with pytest.raises(InputError, match="absent"):
        book(USER, allow_personal_login=True)
    with pytest.raises(InputError, match="absent"):
        book(KEY)
    assert not writes(google.requests())


def test_a_worker_is_asked_for_its_login_and_silence_is_no_answer(prefect, pool, log_in, monkeypatch):
    def answer(run):
        # The runs of the schedule would answer by themselves, up to two minutes later.
        if not run["auto_scheduled"]:
            asyncio.run(workers.publish_login())
        prefect.force(run, "COMPLETED")

    log_in(USER)
    monkeypatch.setenv("PREFECT__WORKER_NAME", "worker")
    with pool.polling(work=lambda run: prefect.force(run, "CRASHED")), pytest.raises(HightideError, match="has said"):
        is_personal()
    with pool.polling(work=answer):
        assert is_personal()


def test_deploying_again_keeps_job_variables_and_the_queue(prefect, pool):
    asyncio.run(register.deploy(pool.name, "images/hightide:1"))
    variables = deployment(prefect, "close")["job_variables"] | {"memory": "1Gi", "env": {"HTTPS_PROXY": "proxy"}}
    edit = {"job_variables": variables, "work_pool_name": pool.name, "work_queue_name": "urgent"}
    prefect.http.patch(f"/deployments/{deployment(prefect, 'close')['id']}", json=edit).raise_for_status()
    listed = {"job_variables": {"env": [{"name": "TOKEN", "valueFrom": {}}]}}
    prefect.http.patch(f"/deployments/{deployment(prefect, 'down')['id']}", json=listed).raise_for_status()
    prefect.http.delete(f"/deployments/{deployment(prefect, 'watch')['id']}").raise_for_status()

    asyncio.run(register.deploy(pool.name))
    kept = {"image": "images/hightide:1", "memory": "1Gi", "env": {"HTTPS_PROXY": "proxy"} | register.RUN_ENVIRONMENT}
    for found in deployment(prefect, "close"), deployment(prefect, "watch"):
        assert (found["job_variables"], found["work_queue_name"]) == (kept, "urgent")
    environment = deployment(prefect, "down")["job_variables"]["env"]
    assert [entry["name"] for entry in environment] == ["TOKEN", *register.RUN_ENVIRONMENT]

    asyncio.run(register.deploy(pool.name, "images/hightide:2"))
    assert deployment(prefect, "close")["job_variables"] == kept | {"image": "images/hightide:2"}


def test_serve_takes_a_teams_deployments_only_after_they_are_moved(prefect, pool, cli):
    refused = cli("serve", timeout=60)
    assert refused.returncode == 1
    assert pool.name in refused.stderr
    assert {found["work_pool_name"] for found in prefect.post("/deployments/filter")} == {pool.name}
    asyncio.run(register.deploy(register.LOCAL_POOL))
    assert "close/hightide" in asyncio.run(register.deploy_for_serve())
    assert {found["work_pool_name"] for found in prefect.post("/deployments/filter")} == {register.LOCAL_POOL}


@pytest.mark.soak
def test_serve_says_so_once_it_polls_and_keeps_its_login_up_to_date(prefect, undeployed, log_in, tmp_path):
    prefect.http.delete(f"/work_pools/{register.LOCAL_POOL}")
    prefect.environment["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path / "login.json")
    log_in(USER)
    with prefect.serving():
        assert prefect.http.get(f"/work_pools/{register.LOCAL_POOL}/queues/default").json()["last_polled"]
        assert len(prefect.post(f"/work_pools/{register.LOCAL_POOL}/workers/filter")) == 1
        assert why_no_worker() == ""
        assert is_personal()
        log_in(KEY)
        eventually(lambda: not is_personal(), pause=1)
    assert why_no_worker().startswith("No worker is running for work pool hightide-local. Run `hightide serve`")
