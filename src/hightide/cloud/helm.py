"""The `helm` program, aimed at one cluster, with tokens kept out of its arguments."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from hightide.cloud.concealing import concealed
from hightide.cloud.errors import Blocked, CloudError, HightideError, Transient
from hightide.cloud.google import Google
from hightide.cloud.kubernetes import Kubernetes
from hightide.local.programs import ProgramError, program
from hightide.spec.loading import to_yaml
from hightide.spec.values import Json

TIMEOUT = "10m"
_DRY_RUN = "--dry-run=server"
_PASSING = ("connection refused", "connection reset", "i/o timeout", "cluster unreachable", "TLS handshake timeout")


def is_remote(chart: Json) -> bool:
    return bool(chart.get("repo") or urlsplit(chart["chart"]).scheme)


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def _program() -> str:
    try:
        return shutil.which("helm") or str(program("helm"))
    except ProgramError as error:
        raise HightideError(f"helm is not on PATH, and {error}") from None


@functools.cache
def _has_server_side_apply(helm: str) -> bool:
    """Helm 4 has it, and the `helm` on PATH may be older."""
    return b"--server-side" in subprocess.run([helm, "upgrade", "--help"], capture_output=True, check=False).stdout


class Helm:
    def __init__(self, google: Google, kubernetes: Kubernetes) -> None:
        self._google = google
        self._kubernetes = kubernetes

    def stand_in(self, release: str, chart: Json) -> Path | None:
        """The sandbox's chart for one that would have to be downloaded."""
        folder = self._google.connection.stand_in_charts
        if folder is None or not is_remote(chart) or is_loopback(chart.get("repo") or chart["chart"]):
            return None
        names = (release, chart["chart"].rpartition("/")[2], "generic")
        return next(folder / name for name in names if re.fullmatch(r"[-\w]+", name) and (folder / name).is_dir())

    def install(self, release: str, namespace: str, chart: Json, labels: dict[str, str]) -> None:
        marks = "--labels=" + ",".join(f"{key}={value}" for key, value in labels.items())
        self._upgrade(release, namespace, chart, "--create-namespace", "--wait", f"--timeout={TIMEOUT}", marks)

    def rehearse(self, release: str, namespace: str, chart: Json) -> Json:
        """Return the release that an upgrade would make, with its `manifest` and `hooks`."""
        answer = self._upgrade(release, namespace, chart, _DRY_RUN, "--output=json")
        # Helm first says what it has pulled from a registry.
        return dict(json.loads(answer.strip().rpartition("\n")[2]))

    def _upgrade(self, release: str, namespace: str, chart: Json, *options: str) -> str:
        stand_in = self.stand_in(release, chart)
        source = {"chart": str(stand_in)} if stand_in else chart
        with self._workspace() as folder:
            arguments = [
                *("upgrade", "--install", "--values=-", *options),
                # Server-side apply conflicts for ever with an operator that fills in its own Secret, as JobSet does.
                *(["--server-side=false"] if _has_server_side_apply(_program()) else []),
                *(f"--{key}={source[key]}" for key in ("repo", "version") if source.get(key)),
                *self._log_in(folder, source["chart"]),
                *(f"--namespace={namespace}", "--", release, source["chart"]),
            ]
            return self._run(folder, arguments, to_yaml(chart.get("values", {}), quoted=True))

    def run(self, namespace: str, *arguments: str) -> str:
        with self._workspace() as folder:
            return self._run(folder, [*arguments, f"--namespace={namespace}"])

    def _log_in(self, folder: Path, chart: str) -> list[str]:
        address = urlsplit(chart)
        if address.scheme != "oci" or not f".{address.hostname}".endswith((".pkg.dev", ".gcr.io")):
            return []
        own_logins = f"--registry-config={folder / 'registries.json'}"
        login = ["registry", "login", address.netloc, "--username=oauth2accesstoken", "--password-stdin", own_logins]
        self._run(folder, login, self._google.token())
        return [own_logins]

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="hightide-helm-") as name:
            folder = Path(name)
            kubeconfig = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "it", "cluster": self._kubernetes.cluster_for_helm(folder)}],
                "users": [{"name": "it", "user": {"tokenFile": str(folder / "token")}}],
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "current-context": "it",
            }
            (folder / "kubeconfig").touch(0o600)
            (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
            yield folder

    def _renew_token(self, folder: Path) -> None:
        # Helm reads the file again every minute, and a token is renewed several minutes before it expires.
        (folder / "token.new").write_text(self._google.token())
        (folder / "token.new").replace(folder / "token")

    def _run(self, folder: Path, arguments: list[str], standard_input: str | None = None) -> str:
        writes = _DRY_RUN not in arguments and arguments[0] != "registry"
        before_write = self._google.before_write if writes else lambda: None
        before_write()
        self._renew_token(folder)
        # HELM_KUBE* variables would override the kubeconfig and aim Helm at another cluster.
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith(("HELM_KUBE", "HELM_DRIVER"))
        }
        environment |= self._kubernetes.environment_for_helm(folder)
        environment["KUBECONFIG"] = str(folder / "kubeconfig")
        pipe = subprocess.PIPE
        with (
            subprocess.Popen(
                [_program(), *arguments],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment,
                encoding="utf-8",
                errors="replace",
            ) as helm,
            ThreadPoolExecutor(1) as thread,
        ):
            # Once `communicate` has timed out, it never sends the rest of its input.
            talk = thread.submit(helm.communicate, standard_input)
            try:
                while not wait([talk], 0.5).done:
                    before_write()
                    self._renew_token(folder)
            finally:
                helm.terminate()
        output, errors = talk.result()
        if helm.returncode == 0:
            return output
        message = f"helm {arguments[0]} failed: {concealed(errors.strip())[-1500:]}"
        if "failed calling webhook" in errors or "another operation" in errors:
            raise Blocked(message)
        raise (Transient if any(text in errors for text in (*_PASSING, "Unauthorized")) else CloudError)(message)
