"""Stand-ins for JobSet's and Kueue's webhooks. The cluster's endpoint asks them before it passes a write on."""

import json
import re
from contextlib import suppress

from aiohttp import web
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from hightide.sandbox.kubernetes.api import Api, Json
from hightide.sandbox.kubernetes.operators import jobset_rules
from hightide.sandbox.kubernetes.operators.jobset import JobSetController
from hightide.sandbox.kubernetes.operators.kueue import Kueue, is_queued
from hightide.sandbox.kubernetes.operators.manager import Manager

REVIEWED = re.compile(
    r"/apis/(?:batch|jobset\.x-k8s\.io)/\w+/namespaces/[^/]+/(?P<plural>jobs|jobsets)(?P<name>/[^/]+)?"
)


class Denied(Exception):
    """A stand-in webhook refuses the request."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(f'admission webhook "vjobset.kb.io" (stand-in) denied the request: {"; ".join(problems)}')


class Admission:
    def __init__(self, api: Api, operators: Manager) -> None:
        self._api, self._operators = api, operators

    async def review(self, request: web.BaseRequest, body: bytes | None) -> bytes | None:
        """Return the body to send on, with any defaults, or raise Denied."""
        target = REVIEWED.fullmatch(request.path)
        if not (body and target and request.method in ("POST", "PUT", "PATCH")):
            return body
        as_jobset = target["plural"] == "jobsets" and self._operators.is_installed(JobSetController.deployments)
        queues = self._operators.is_installed(Kueue.deployments)
        if not (as_jobset or queues):
            return body
        old = await self._api.get(request.path) if target["name"] else {}
        try:
            if whole := _whole_object(request, body):
                if as_jobset and "replicatedJobs" in whole["spec"]:
                    whole["spec"] = jobset_rules.with_defaults(whole["spec"])
                if queues and not old and is_queued(whole):
                    whole["spec"]["suspend"] = True
                body = json.dumps(whole, default=str).encode()
            if as_jobset and (new := await self._outcome(request, body)):
                _validate(old, new)
        except (AttributeError, KeyError, TypeError) as error:
            # The stand-in CRD accepts anything, so nothing has checked the form of a JobSet yet.
            if as_jobset:
                raise Denied([f"a field is missing or has the wrong type: {error}"]) from error
        return body

    async def _outcome(self, request: web.BaseRequest, body: bytes) -> Json:
        """The object that the request would store. Empty if the API server refuses it, as it then will again."""
        async with self._api.session.request(
            request.method,
            self._api.url + request.path,
            params={**request.query, "dryRun": "All"},
            data=body,
            headers={"Content-Type": request.content_type},
        ) as answer:
            return dict(await answer.json()) if answer.ok else {}


def _whole_object(request: web.BaseRequest, body: bytes) -> Json | None:
    """The object in a request that creates, replaces or applies one, as JSON or YAML."""
    if request.method == "PATCH" and not request.content_type.startswith("application/apply-patch"):
        return None
    found = None
    with suppress(ValueError, YAMLError):
        found = json.loads(body) if body.lstrip().startswith(b"{") else YAML(typ="safe").load(body)
    return found if isinstance(found, dict) and "spec" in found else None


def _validate(old: Json, new: Json) -> None:
    spec = new.get("spec", {})
    if old:
        problems = list(jobset_rules.change_problems(old.get("spec", {}), spec))
    else:
        problems = list(jobset_rules.problems(new["metadata"]["name"], jobset_rules.with_defaults(spec)))
    if problems:
        raise Denied(problems)
