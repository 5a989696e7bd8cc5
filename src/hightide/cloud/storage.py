"""Cloud Storage: buckets, and the small objects that hold the lock and the record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from hightide.cloud.errors import Transient
from hightide.cloud.google import TIMEOUT_SECONDS, Google, or_none
from hightide.spec.values import Json

_ONCE: Json = {"retry": None, "timeout": TIMEOUT_SECONDS}
_DELETES_AT_ONCE = 16
_BUCKETS = "storage/v1/b"


@dataclass(frozen=True)
class StoredObject:
    content: bytes
    generation: int
    updated: datetime


class Storage:
    def __init__(self, google: Google, project: str | None) -> None:
        from google.cloud import storage

        self._google = google
        self._project = project
        self._client = storage.Client(
            project,
            google.connection.credentials,
            # Private, but the only way to give the client our session, with its connection pool and `_note_time`.
            _http=google.session,
            client_options={"api_endpoint": google.connection.endpoint("storage")},
        )
        self.server_time = datetime.min.replace(tzinfo=UTC)
        """Google's clock at its latest answer, which a skewed local clock cannot disturb."""
        google.session.hooks["response"].append(self._note_time)

    def _note_time(self, response: Any, **_: Any) -> None:
        if date := response.headers.get("Date"):
            self.server_time = parsedate_to_datetime(date)

    # Buckets go through the JSON API: the client can neither return a whole bucket resource nor set all its fields.
    def bucket(self, name: str) -> Json | None:
        return or_none(lambda: self._google.http_read("storage", "GET", f"{_BUCKETS}/{name}", projection="noAcl"))

    def buckets(self) -> list[Json]:
        return self._items(_BUCKETS, project=self._project, projection="noAcl")

    def create_bucket(self, body: Json) -> None:
        self._google.http_write("storage", "POST", _BUCKETS, body, project=self._project)

    def patch_bucket(self, name: str, fields: Json) -> None:
        self._google.http_write("storage", "PATCH", f"{_BUCKETS}/{name}", fields)

    def _items(self, path: str, **query: Any) -> list[Json]:
        return [item for page in self._google.http_pages("storage", path, **query) for item in page.get("items", [])]

    def empty_bucket_partly(self, name: str, confirm: Callable[[], bool] = lambda: True) -> bool:
        """Deletes some thousand objects, with their old versions; False if it deleted none.

        `confirm` is asked once they are listed, so nothing that was written after its answer is deleted.
        """

        def delete(blob: Any) -> None:
            self._google.before_write()
            self.delete(name, blob.name, generation=blob.generation)

        listing = self._google.retried(lambda: list(self._client.list_blobs(name, 5000, versions=True, **_ONCE)))
        if not (listing and confirm()):
            return False
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as threads:
            return bool(list(threads.map(delete, listing)))

    def delete_folders(self, name: str) -> None:
        """A hierarchical bucket's folders outlive their objects. The client has no calls for them."""
        path = f"{_BUCKETS}/{name}/folders"
        for folder in sorted((one["name"] for one in self._items(path)), reverse=True):
            or_none(partial(self._google.http_write, "storage", "DELETE", f"{path}/{quote(folder, safe='')}"))

    def delete_bucket(self, name: str) -> None:
        self._google.guarded(lambda: self._client.bucket(name).delete(**_ONCE))

    def policy(self, name: str) -> Json:
        bucket = self._client.bucket(name)
        return dict(
            self._google.retried(lambda: bucket.get_iam_policy(requested_policy_version=3, **_ONCE)).to_api_repr()
        )

    def set_policy(self, name: str, policy: Json) -> None:
        from google.api_core.iam import Policy

        self._google.guarded(lambda: self._client.bucket(name).set_iam_policy(Policy.from_api_repr(policy), **_ONCE))

    def names(self, bucket: str, prefix: str) -> list[str]:
        def read() -> list[str]:
            return [blob.name for blob in self._client.list_blobs(bucket, prefix=prefix, **_ONCE)]

        return or_none(lambda: self._google.retried(read)) or []

    def folders(self, bucket: str, prefix: str) -> list[str]:
        pages = self._google.http_pages(
            "storage", f"{_BUCKETS}/{quote(bucket, safe='')}/o", prefix=prefix, delimiter="/"
        )
        return [name for page in pages for name in page.get("prefixes", [])]

    def read(self, bucket: str, name: str) -> StoredObject | None:
        from google.api_core.exceptions import NotFound

        def read() -> StoredObject | None:
            blob = self._client.bucket(bucket).get_blob(name, **_ONCE)
            try:
                return blob and StoredObject(blob.download_as_bytes(**_ONCE), blob.generation, blob.updated)
            except NotFound:
                # Without versioning, an overwrite ends the generation that was just described.
                raise Transient(f"gs://{bucket}/{name} changed while it was read") from None

        return or_none(lambda: self._google.retried(read))

    def write(self, bucket: str, name: str, content: str | bytes, over: int | None = None) -> int:
        """Returns the new generation. `over` is the one to replace, 0 for none; a mismatch raises Conflict.

        After a lost reply the retry conflicts with its own write, so callers put a token in what they write.
        """
        blob = self._client.bucket(bucket).blob(name)
        self._google.retried(lambda: blob.upload_from_string(content, "text/plain", if_generation_match=over, **_ONCE))
        return int(blob.generation)

    def delete(self, bucket: str, name: str, **conditions: int) -> None:
        or_none(
            lambda: self._google.retried(lambda: self._client.bucket(bucket).delete_blob(name, **conditions, **_ONCE))
        )
