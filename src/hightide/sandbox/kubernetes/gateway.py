"""A cluster's endpoint: it checks Google tokens, serves pods' logs and passes the rest to the API server."""

import asyncio
import re
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from hightide.sandbox.kubernetes import rights
from hightide.sandbox.kubernetes.api import Api
from hightide.sandbox.kubernetes.cloud import Cloud
from hightide.sandbox.kubernetes.faults import Faults, WebhookFault
from hightide.sandbox.kubernetes.kubelet import Kubelet
from hightide.sandbox.kubernetes.logs import Log, Reader
from hightide.sandbox.kubernetes.operators.admission import Admission, Denied
from hightide.sandbox.kubernetes.pods import Pod
from hightide.sandbox.kubernetes.preinstalled import CRDS

LOG_PATH = re.compile(r"/api/v1/namespaces/([^/]+)/pods/([^/]+)/log")
CALLS_PATH = "/sandbox/calls"
GROUP_PATH = re.compile(r"/(?:api|apis/([^/]+))/")
NOT_FORWARDED = {"authorization", "connection", "content-length", "expect", "host", "transfer-encoding", "upgrade"}


def refusal(code: int, reason: str, message: str) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return web.json_response({**status, "message": message, "reason": reason, "code": code}, status=code)


def _applies(request: web.BaseRequest) -> bool:
    return request.content_type.startswith("application/apply-patch")


class Gateway:
    """Tokens are checked here because the API server would remember an expired one for ten seconds."""

    def __init__(
        self, api: Api, cloud: Cloud, kubelet: Kubelet, admission: Admission, faults: Faults, real_crds: set[str]
    ) -> None:
        self._admission = admission
        self._api, self._cloud, self._kubelet, self._faults = api, cloud, kubelet, faults
        self._real_crds = {f"{CRDS}/{name}" for name in real_crds}
        self._first_refused: dict[WebhookFault, float] = {}
        self._calls = 0
        self.server = web.Server(self._handle, handler_cancellation=True, access_log=None)

    def set_faults(self, faults: Faults) -> None:
        self._faults = faults
        self._first_refused = {fault: at for fault, at in self._first_refused.items() if fault in faults.webhooks}
        if faults.api_unreachable:
            self.disconnect()

    def disconnect(self) -> None:
        for connection in self.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._faults.api_unreachable:
            self.disconnect()
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self._cloud.accepts(token, request.host):
            return refusal(401, "Unauthorized", "Unauthorized")
        if request.path == CALLS_PATH:
            return web.json_response({"calls": self._calls})
        self._calls += 1
        if (answer := await self._authorize(request, token)) is not None:
            return answer
        if webhook := self._failing_webhook(request):
            cause = "failed to call webhook: no endpoints available for service"
            return refusal(
                500, "InternalError", f'Internal error occurred: failed calling webhook "{webhook}": {cause}'
            )
        wanted = LOG_PATH.fullmatch(request.path) if request.method == "GET" else None
        if wanted and (pod := self._kubelet.find(wanted[1], wanted[2])):
            return await self._log(request, pod)
        body = await request.content.read() or None
        if _applies(request) and request.path in self._real_crds:
            # Helm 4 applies a chart's CRDs over those that exist, which would put stand-ins in place of real ones.
            return web.json_response(await self._api.get(request.path))
        try:
            body = await self._admission.review(request, body)
        except Denied as denial:
            return refusal(403, "Forbidden", str(denial))
        return await self._forward(request, body)

    async def _authorize(self, request: web.BaseRequest, token: str) -> web.Response | None:
        """Return the refusal of a request, or the answer to a caller who asks about a right. None lets it pass."""
        if self._cloud.denies(token, "container.clusters.connect"):
            return refusal(403, "Forbidden", "Permission 'container.clusters.connect' denied on resource")
        # IAM knows nothing of a user whom the caller impersonates, so RBAC alone answers for that user.
        if (request.method, request.path) == ("POST", rights.OWN_REVIEWS) and "Impersonate-User" not in request.headers:
            # kubectl sends protobuf, which the API server gives back as JSON.
            review = await self._api.create(request.path, await request.read(), request.content_type)
            asked = review.get("spec", {}).get("resourceAttributes", {})
            allowed = await rights.allows(self._api, self._cloud, token, asked)
            return web.json_response(review | {"status": {"allowed": allowed}}, status=201)
        asked = rights.attributes_of(request)
        if asked is None or await rights.allows(self._api, self._cloud, token, asked):
            return None
        action = f'User "{rights.CALLER}" cannot {asked["verb"]} resource "{asked["resource"]}"'
        return refusal(403, "Forbidden", f'{action}: requires one of ["{rights.permission_for(asked)}"] permission(s).')

    def _failing_webhook(self, request: web.BaseRequest) -> str | None:
        creates = request.method == "POST" or _applies(request)
        if not (creates and (group := GROUP_PATH.match(request.path))):
            return None
        for fault in self._faults.webhooks:
            if fnmatchcase(group[1] or "", fault.group):
                since = self._first_refused.setdefault(fault, time.monotonic())
                if fault.seconds is None or time.monotonic() - since < fault.seconds:
                    return fault.name
        return None

    async def _forward(self, request: web.BaseRequest, body: bytes | None) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with self._api.session.request(
                request.method,
                URL(self._api.url + request.rel_url.raw_path_qs, encoded=True),
                headers=[header for header in request.headers.items() if header[0].lower() not in NOT_FORWARDED],
                data=body,
                allow_redirects=False,
            ) as answer:
                response.set_status(answer.status)
                response.headers.extend([h for h in answer.headers.items() if h[0].lower() not in NOT_FORWARDED])
                response.content_length = answer.content_length
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError) as error:
            if not response.prepared:
                return refusal(503, "ServiceUnavailable", f"the sandbox's API server does not answer: {error}")
            if request.transport:  # a cut answer must not look complete
                request.transport.abort()
        return response

    async def _log(self, request: web.BaseRequest, pod: Pod) -> web.StreamResponse:
        options = request.query
        main = pod.container["name"]
        container = options.get("container") or main
        if container not in [entry["name"] for entry in (*pod.spec["containers"], *pod.spec.get("initContainers", []))]:
            return refusal(400, "BadRequest", f"container {container} is not valid for pod {pod.name}")
        if not self._kubelet.answers_for(pod):
            address = f"https://{pod.spec['nodeName']}:10250/containerLogs/{pod.namespace}/{pod.name}/{container}"
            return refusal(500, "InternalError", f'Get "{address}": dial tcp: connect: no route to host (simulated)')
        if not (pod.started_at or pod.finished):
            message = f'container "{container}" in pod "{pod.name}" is waiting to start: {pod.waiting_for}'
            return refusal(400, "BadRequest", message)
        try:
            reader = Reader(pod.log if container == main else Log(lambda _: None), options)
        except ValueError as error:
            return refusal(400, "BadRequest", str(error))
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError):
            await response.prepare(request)
            while self._kubelet.answers_for(pod):
                last = not reader.follows or pod.finished
                await response.write(reader.read())
                if last or reader.is_full:
                    return response
                await asyncio.sleep(0.1)
            if request.transport:  # a cut answer must not look complete
                request.transport.abort()
        return response
