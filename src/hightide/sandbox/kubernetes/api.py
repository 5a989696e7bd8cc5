"""The sandbox's own client for its API server."""

import asyncio
import json
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import aiohttp

Json = dict[str, Any]


class ClusterError(Exception):
    """The control plane did not start, or refused the sandbox's own request."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Api:
    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self.url = url
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        self._slots = asyncio.Semaphore(16)

    async def get(self, path: str) -> Json:
        """The object, or an empty one if it does not exist."""
        return await self._call("GET", path, None, ignore=(404,))

    async def create(self, path: str, body: Json | bytes, bytes_as: str = "application/yaml") -> Json:
        """Create an object. One that exists is left alone, and the answer is empty."""
        kind = bytes_as if isinstance(body, bytes) else "application/json"
        return await self._call("POST", path, body, kind, ignore=(409,))

    async def patch(self, path: str, body: Json) -> None:
        """Merge fields into an object, if it still exists with any UID that the body gives."""
        await self._call("PATCH", path, body, "application/strategic-merge-patch+json", ignore=(404, 409))

    async def items(self, path: str) -> list[Json]:
        """The objects of a collection; none if its kind is not installed."""
        return list((await self.get(path)).get("items", []))

    async def replace(self, path: str, body: Json) -> Json:
        """Replace an object. If it changed or went since it was read, nothing happens and the answer is empty."""
        return await self._call("PUT", path, body, ignore=(404, 409))

    async def remove(self, path: str, seen: Json, propagation: str = "Background") -> None:
        """Delete an object as a controller does, unless it has changed since it was `seen`."""
        unchanged = {key: seen["metadata"][key] for key in ("uid", "resourceVersion")}
        await self._call(
            "DELETE", path, {"propagationPolicy": propagation, "preconditions": unchanged}, ignore=(404, 409)
        )

    async def delete(self, path: str, uid: str | None = None) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
        await self._call("DELETE", path, options, ignore=(404, 409))

    async def warn(self, kind: str, subject: Json, reason: str, message: str) -> None:
        """Record a warning event about a namespaced object."""
        about = {key: subject["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"generateName": f"{about['name']}."},
            "involvedObject": {"apiVersion": subject.get("apiVersion", "v1"), "kind": kind, **about},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "hightide-sandbox"},
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        }
        # A namespace that is being deleted refuses new events.
        await self._call("POST", f"/api/v1/namespaces/{about['namespace']}/events", event, ignore=(403, 404))

    async def _call(
        self,
        method: str,
        path: str,
        body: Json | bytes | None,
        kind: str = "application/json",
        *,
        ignore: Collection[int],
    ) -> Json:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            async with (
                self._slots,
                self.session.request(method, self.url + path, data=data, headers={"Content-Type": kind}) as response,
            ):
                if response.status in ignore:
                    return {}
                if not response.ok:
                    raise ClusterError(f"{method} {path}: {response.status} {await response.text()}")
                answer: Json = await response.json()
                return answer
        except (aiohttp.ClientError, RuntimeError) as error:  # the latter once the session is closed
            raise ClusterError(f"{method} {path}: {error}") from error


class Mirror:
    """A live copy of one collection, by UID."""

    def __init__(self, api: Api, path: str, changed: Callable[[Json, bool], None]) -> None:
        """`changed` is given each new version of an object, and whether the object is gone."""
        self.items: dict[str, Json] = {}
        self._api, self._path, self._changed = api, path, changed

    async def run(self) -> None:
        while True:
            with suppress(ClusterError, aiohttp.ClientError):
                await self._follow()
            await asyncio.sleep(0.2)

    async def _follow(self) -> None:
        listing = await self._api.get(self._path)
        if not listing:  # Its CRD is not installed yet.
            return
        present = {item["metadata"]["uid"] for item in listing["items"]}
        for uid in self.items.keys() - present:
            self._record(self.items[uid], gone=True)
        for item in listing["items"]:
            self._record(item, gone=False)
        query = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
        async with self._api.session.get(self._api.url + self._path, params=query, read_bufsize=2**22) as response:
            response.raise_for_status()
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                self._record(event["object"], gone=event["type"] == "DELETED")

    def _record(self, item: Json, gone: bool) -> None:
        item["metadata"].pop("managedFields", None)
        if gone:
            self.items.pop(item["metadata"]["uid"], None)
        else:
            self.items[item["metadata"]["uid"]] = item
        self._changed(item, gone)
