"""Helm releases, with the real program unless a test says otherwise."""

import asyncio
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from hightide.cloud.errors import CloudError, HightideError, Refused
from hightide.cloud.helm import Helm
from hightide.cloud.kubernetes import Kubernetes
from hightide.local.programs import program
from hightide.resources.addons import chart_of, operators
from hightide.resources.helm_release import HelmRelease
from hightide.spec.addons import Chart
from tests import inside, rig

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }} }
spec:
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata: {labels: {app: {{ .Release.Name }} }}
    spec: {containers: [{name: main, image: {{ .Values.image }} }]}
"""
NOTES_ITS_CALL = """\
#!{python}
import json, os, sys
call = {{"pid": os.getpid(), "arguments": sys.argv[1:], "environment": dict(os.environ)}}
if "--password-stdin" in sys.argv:
    call["input"] = sys.stdin.read()
if "--help" not in sys.argv:
    with open({log!r}, "a") as log:
        log.write(json.dumps(call) + "\\n")
if {real!r}:
    os.execv({real!r}, sys.argv)
"""


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """Puts a `helm` on PATH that notes each call, and then becomes the real one or does nothing."""

    def install(real):
        log, script = tmp_path / "calls", tmp_path / "helm"
        script.write_text(NOTES_ITS_CALL.format(python=sys.executable, log=str(log), real=str(real or "")))
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    return install


class App:
    """A release of a small chart. Helm waits for as long as the scenario withholds its image."""

    def __init__(self, folder, name="app"):
        self.config, self.name, self.chart = rig.config_of(pools=[]), name, folder / "chart"
        (self.chart / "templates").mkdir(parents=True)
        (self.chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
        (self.chart / "templates" / "app.yaml").write_text(DEPLOYMENT)
        inside.bare_cluster(self.config)
        self.session = rig.session_of(self.config)

    def release(self, image):
        chart = Chart(chart=str(self.chart), values={"image": image})
        return HelmRelease.of(self.config, self.name, "default", chart)

    def ensure(self, image):
        return asyncio.run(self.session.evicting().reconciler.ensure(self.release(image))).state

    def waits_for(self, image):
        pods = inside.pods(self.config, f"app={self.name}")
        return any(pod["spec"]["containers"][0]["image"] == image for pod in pods)

    @property
    def status(self):
        return self.release("").observe(self.session.cloud)["labels"]["status"]


@pytest.mark.timeout(30)
def test_large_values_reach_a_helm_that_first_downloads_its_chart(google, tmp_path, monkeypatch):
    (tmp_path / "helm").write_text(f'#!/bin/sh\n[ "$2" = --help ] || {{ sleep 1; cat > {tmp_path}/values; }}')
    (tmp_path / "helm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    values = {"dashboard": "more than a pipe holds " * 10_000}
    access = rig.session_of(rig.config_of()).cloud.google
    Helm(access, Kubernetes(access, lambda: "127.0.0.1:9")).install("a", "a", {"chart": "/a", "values": values}, {})
    assert yaml.safe_load((tmp_path / "values").read_text()) == values


@pytest.mark.soak
def test_a_release_whose_run_died_is_mended_if_it_is_ours(sandbox, spy, tmp_path):
    calls, app = spy(program("helm")), App(tmp_path)

    def die_in(install, image):
        sandbox.play({"images": [image]})
        with ThreadPoolExecutor() as background:
            dying = background.submit(install)
            rig.eventually(lambda: app.waits_for(image) or dying.done())
            os.kill(calls()[-1]["pid"], signal.SIGKILL)
        assert isinstance(dying.exception(), CloudError)
        sandbox.play({"images": []})
        return len(calls())

    def verbs(since):
        return [call["arguments"][0] for call in calls()[since:] if "--dry-run=server" not in call["arguments"]]

    before = die_in(lambda: app.release("first").create(app.session.cloud), "first")
    assert app.status == "pending-install"
    assert (app.ensure("first"), app.status, verbs(before)) == ("updated", "deployed", ["upgrade"])

    before = die_in(lambda: app.release("second").create(app.session.cloud), "second")
    assert app.status == "pending-upgrade"
    assert (app.ensure("second"), app.status, verbs(before)) == ("updated", "deployed", ["upgrade"])
    assert app.ensure("second") == "unchanged"

    app.name = "theirs"
    before = die_in(
        lambda: app.session.cloud.helm.install("theirs", "default", app.release("own").body, {"a": "b"}), "own"
    )
    with pytest.raises(Refused, match="without this cluster's `hightide-owner` label"):
        app.ensure("own")
    assert asyncio.run(app.session.evicting().reconciler.remove(app.release("own"))).state == "untouched"
    assert (app.status, verbs(before)) == ("pending-install", [])


@pytest.mark.parametrize("until", ["renewed", pytest.param("expired", marks=pytest.mark.soak)])
def test_an_install_outlasts_its_token_which_is_kept_nowhere(sandbox, spy, tmp_path, monkeypatch, caplog, until):
    own = tmp_path / "users-kubeconfig"
    own.write_text("the user's own, and not even YAML: [")
    monkeypatch.setenv("KUBECONFIG", str(own))
    monkeypatch.setenv("HELM_KUBETOKEN", "for another cluster")
    caplog.set_level("DEBUG", "hightide")
    calls, app = spy(program("helm")), App(tmp_path)
    # Helm reads its token once a minute, so no shorter life would do.
    sandbox.play({"token_lifetime": 60, "images": ["slow"]})
    app.session.cloud.google.token(renew=True)

    with ThreadPoolExecutor() as background:
        installing = background.submit(app.ensure, "slow")
        try:
            rig.eventually(lambda: app.waits_for("slow") or installing.done())
            file = Path(calls()[-1]["environment"]["KUBECONFIG"]).with_name("token")
            first = file.read_text()
            rig.eventually(lambda: file.read_text() != first)
            if until == "expired":
                rig.eventually(lambda: inside.kubectl(sandbox, f"--token={first}", "version").returncode, pause=5)
        finally:
            sandbox.play({"images": []})
    assert len(calls()) == 1
    assert (installing.result(), app.status) == ("created", "deployed")

    assert own.read_text() == "the user's own, and not even YAML: ["
    assert "ya29." not in str(calls()) + caplog.text + rig.record_of(app.config).model_dump_json()
    assert not any(Path(call["environment"]["KUBECONFIG"]).parent.exists() for call in calls())


@pytest.mark.parametrize(
    ("chart", "logs_in"),
    [("oci://us-docker.pkg.dev/p/r/chart", True), ("oci://notpkg.dev/chart", False), ("oci://pkg.dev.test/c", False)],
)
def test_only_googles_registries_get_a_token_and_on_standard_input(google, spy, chart, logs_in):
    calls, access = spy(real=None), inside.session_with(rig.config_of(), stand_in_charts=None).cloud.google
    Helm(access, Kubernetes(access, lambda: "127.0.0.1:9")).install("app", "default", {"chart": chart}, {"a": "b"})

    *logins, install = calls()
    assert [call.pop("input") for call in logins] == [access.token()] * logs_in
    assert "ya29." not in str([logins, install])
    # Its own file of logins, so that the user's is not written.
    assert all("--registry-config=" in call["arguments"][-1] for call in logins)
    assert all(call["arguments"][-1] in install["arguments"] for call in logins)


@pytest.mark.soak
def test_a_release_is_ready_only_once_its_webhook_answers(sandbox):
    config = rig.config_of(pools=[], addons={"cert_manager": True})
    inside.bare_cluster(config)
    session, (priority, release), said = rig.session_of(config), operators(config, []), []
    priority.create(session.cloud)
    refusal = {"name": "webhook.cert-manager.io", "group": "cert-manager.io"}

    def ensure(patience):
        reconciler = replace(session.reconciler, kubernetes_patience=patience, report=lambda *words: said.append(words))
        return asyncio.run(reconciler.ensure(release))

    sandbox.play({"webhooks": [refusal]})
    with pytest.raises(HightideError, match=r'gave up .* webhook "webhook.cert-manager.io"'):
        ensure(1)
    assert all(pod["status"]["phase"] == "Running" for pod in inside.pods(config, "", "cert-manager"))

    said.clear()
    sandbox.play({"webhooks": [refusal | {"seconds": 1}]})
    assert ensure(60).detail == "simulated: a stand-in chart"
    assert {state for _, state, _ in said} == {"waiting"}
    assert session.cloud.kubernetes.get(release.probe) is None


def test_operators_go_in_one_after_another_and_never_beside_gkes_own():
    def order(pool, **addons):
        releases = operators(rig.config_of(pools=[pool], addons=addons), [])
        assert all(earlier.key in later.needs for earlier, later in pairwise(releases))
        return [one.name for one in releases if one.kind == "helm_release"]

    everything = ["cert-manager", "kuberay-operator", "kuberay-tpu-webhook", "jobset", "kueue"]
    assert order(rig.SLICE, ray="helm", kueue=True, jobset=True) == everything
    assert order(rig.CPU, ray="helm") == ["kuberay-operator"]
    assert order(rig.SLICE, ray="managed") == []


def test_another_source_for_a_chart_keeps_our_values_but_not_our_version():
    given = {"chart": "/charts/cert-manager", "values": {"crds": {"keep": False}}}
    chart = chart_of(rig.config_of(addons={"charts": {"cert-manager": given}}), "cert-manager")
    assert (chart.chart, chart.version, chart.values["crds"]) == (
        given["chart"],
        None,
        {"enabled": True, "keep": False},
    )
