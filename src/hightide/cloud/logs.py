"""Reading Cloud Logging, through its REST method, because Google's client asks the metadata server where it runs."""

import re
from collections.abc import Iterator

from hightide.cloud.google import Google
from hightide.spec.values import Json


def log_entries(google: Google, request: Json) -> Iterator[Json]:
    """Yield the entries of a query, reading a page only when it is reached. A page can be empty before the last."""
    while True:
        page = google.http_read("logging", "POST", "v2/entries:list", request)
        yield from page.get("entries", [])
        if not page.get("nextPageToken"):
            return
        request = request | {"pageToken": page["nextPageToken"]}


def printable(text: str) -> str:
    """With control characters spelt out, so that a job's output cannot steer a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
