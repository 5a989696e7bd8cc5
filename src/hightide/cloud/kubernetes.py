"""A cluster's Kubernetes API, as plain JSON. The user's kubeconfig is neither read nor written."""

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from hightide.cloud.errors import Blocked, Invalid, NotFound, Transient, classify
from hightide.cloud.google import THREADS, Google, or_none
from hightide.spec.values import Json

_TIMEOUT = (10, 45)
_PAGE = 2000


class Kubernetes:
    def __init__(self, google: Google, endpoint: Callable[[], str]) -> None:
        from kubernetes.client import ApiClient, Configuration

        self._google = google
        self._endpoint = endpoint
        self._server: str | None = None
        self._kinds: dict[tuple[str, str], Json] = {}
        settings = Configuration()
        settings.connection_pool_maxsize = THREADS
        settings.retries = False
        if authority := google.connection.cluster_ca:
            settings.ssl_ca_cert, settings.proxy = str(authority), None
        self._client = ApiClient(settings)

    @property
    def server(self) -> str:
        self._server = self._server or f"https://{self._endpoint()}"
        return self._server

    def get(self, reference: Json) -> Json | None:
        return or_none(lambda: self._read(self._path_of(reference)))

    def items(self, api_version: str, kind: str, namespace: str | None = None, **selectors: str) -> list[Json]:
        path, found, query = self._path(api_version, kind, namespace), [], {"limit": _PAGE, **selectors}
        while True:
            page = self._read(path, **query)
            found += [{"apiVersion": api_version, "kind": kind, **item} for item in page.get("items") or []]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return found

    def log(self, namespace: str, pod: str, container: str, lines: int) -> str:
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}/log"
        return self._google.retried(lambda: self._send("GET", path, container=container, tailLines=lines))

    def apply(self, body: Json, dry_run: bool = False) -> Json:
        query = {"fieldManager": "hightide", "force": "true", "fieldValidation": "Strict"}
        return self._write("PATCH", self._path_of(body), body, "application/apply-patch+yaml", dry_run, **query)

    def create(self, body: Json, dry_run: bool = False) -> Json:
        path = self._path(body["apiVersion"], body["kind"], body["metadata"].get("namespace"))
        return self._write("POST", path, body, "application/json", dry_run, fieldValidation="Strict")

    def patch(self, reference: Json, fields: Json) -> None:
        or_none(lambda: self._write("PATCH", self._path_of(reference), fields, "application/merge-patch+json"))

    def delete(self, reference: Json, **options: Any) -> None:
        body = {"propagationPolicy": "Background", **options}
        or_none(lambda: self._write("DELETE", self._path_of(reference), body, "application/json"))

    def _path_of(self, reference: Json) -> str:
        metadata = reference["metadata"]
        collection = self._path(reference["apiVersion"], reference["kind"], metadata.get("namespace"))
        return f"{collection}/{quote(metadata['name'], safe=':')}"

    def _path(self, api_version: str, kind: str, namespace: str | None) -> str:
        root = "/api/v1" if api_version == "v1" else f"/apis/{quote(api_version)}"
        if (api_version, kind) not in self._kinds:
            served = (or_none(lambda: self._read(root)) or {}).get("resources", [])
            self._kinds |= {(api_version, one["kind"]): one for one in served if "/" not in one["name"]}
        if (found := self._kinds.get((api_version, kind))) is None:
            raise NotFound(f"the cluster does not serve {kind} in {api_version}")
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and found["namespaced"] else ""
        return f"{root}{scope}/{found['name']}"

    def _read(self, path: str, **query: Any) -> Json:
        return dict(json.loads(self._google.retried(lambda: self._send("GET", path, **query))))

    def _write(self, verb: str, path: str, body: Json, media: str, dry_run: bool = False, **query: str) -> Json:
        # Applying, patching and deleting twice does no harm, and a second create answers Conflict.
        def send() -> str:
            if dry_run:
                return self._send(verb, path, body, media, dryRun="All", **query)
            return self._google.guarded(lambda: self._send(verb, path, body, media, **query))

        return dict(json.loads(self._google.retried(send)))

    def _send(self, verb: str, path: str, body: Json | None = None, media: str = "", **query: Any) -> str:
        headers = {"Authorization": f"Bearer {self._google.token()}"} | ({"Content-Type": media} if media else {})
        url = f"{self.server}{path}?{urlencode(query)}"
        try:
            # The client has no other timeout than this underscored one, and without it would wait for ever.
            response = self._client.call_api(verb, url, headers, body, _request_timeout=_TIMEOUT)
            text = str(response.read().decode(errors="replace"))
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self._server = None
            raise Transient(f"the Kubernetes API could not be reached: {error}") from None
        if response.status < 300:
            return text
        if response.status == 401:
            self._google.token(renew=True)
        message = json.loads(text).get("message", text) if text.startswith("{") else text[:500]
        if "failed calling webhook" in message or "is being terminated" in message:
            raise Blocked(message)
        raise Invalid(message) if response.status == 422 else classify(response.status, message)
