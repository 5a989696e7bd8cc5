"""A bucket's objects. Live ones are mirrored in the folder that pods mount, in both directions."""

import base64
import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import google_crc32c

from hightide.sandbox.google.cloud import Resource
from hightide.sandbox.google.values import Json, dig, fingerprint, timestamp


@dataclass
class Version:
    body: Json
    data: bytes | None  # None for what a pod wrote, which may be large and stays on disk.
    stamp: tuple[int, int] | None = None  # The time and size of its file, if it has one.


@dataclass(eq=False)
class Bucket(Resource):
    folder: Path = field(default_factory=Path)
    live: dict[str, Version] = field(default_factory=dict)
    noncurrent: list[Version] = field(default_factory=list)
    written: dict[str, float] = field(default_factory=dict)
    generation: int = 0

    def contents(self) -> list[str]:
        # Unlike `rglob`, this passes over a folder that a pod renames meanwhile.
        files = (
            str(Path(at, name).relative_to(self.folder)) for at, _, names in os.walk(self.folder) for name in names
        )
        return [name for name in sorted({*self.live, *files}) if self.current(name)]

    def folders(self) -> list[str]:
        """With a hierarchical namespace, folders are resources of their own and outlive their objects."""
        found = (
            (Path(at, name) for at, names, _ in os.walk(self.folder) for name in names)
            if dig(self.body, "hierarchicalNamespace.enabled")
            else []
        )
        return sorted(f"{path.relative_to(self.folder)}/" for path in found if not path.is_symlink())

    def versions(self) -> list[Version]:
        return [self.live[name] for name in self.contents()] + self.noncurrent

    def current(self, name: str) -> Version | None:
        """The live version, after taking in whatever pods did to its file."""
        stamp, known = self._stamp(name), self.live.get(name)
        if stamp != (known.stamp if known else None):
            self._retire(name)
            if stamp:
                self.live[name] = Version(self._describe(name, stamp[1], stamp[0] / 1e9), None, stamp)
        return self.live.get(name)

    def read(self, version: Version) -> bytes:
        return (self.folder / version.body["name"]).read_bytes() if version.data is None else version.data

    def put(self, name: str, data: bytes, fields: Json) -> Version:
        self._retire(name)
        if file := self._file(name):
            with suppress(OSError):  # Objects `a` and `a/b` can both exist; their files cannot.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        body = fields | self._describe(name, len(data), time.time()) | checksums(data)
        self.live[name] = Version(body, data, self._stamp(name))
        return self.live[name]

    def delete(self, version: Version, *, for_good: bool) -> None:
        name = version.body["name"]
        if self.live.get(name) is version:
            self._retire(name)
            if version.stamp:
                (self.folder / name).unlink(missing_ok=True)
        if for_good:
            self.noncurrent = [other for other in self.noncurrent if other is not version]

    def _retire(self, name: str) -> None:
        version = self.live.pop(name, None)
        if version and version.data is not None and dig(self.body, "versioning.enabled"):
            version.body["timeDeleted"] = timestamp()
            self.noncurrent.append(version)

    def _describe(self, name: str, size: int, moment: float) -> Json:
        self.generation = max(self.generation + 1, time.time_ns() // 1000)
        return {
            "kind": "storage#object",
            "id": f"{self.name}/{name}/{self.generation}",
            "name": name,
            "bucket": self.name,
            "generation": str(self.generation),
            "metageneration": "1",
            "size": str(size),
            "storageClass": self.body["storageClass"],
            "etag": fingerprint(self.generation),
            "timeCreated": timestamp(moment),
            "updated": timestamp(moment),
        }

    def _file(self, name: str) -> Path | None:
        """Where the object is mirrored, unless its name is no plain path inside the folder."""
        file = self.folder / name
        plain = "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
        return file if plain and file.resolve() == file else None

    def _stamp(self, name: str) -> tuple[int, int] | None:
        with suppress(OSError):
            if (file := self._file(name)) and file.is_file():
                status = file.stat()
                return status.st_mtime_ns, status.st_size
        return None


def checksums(data: bytes) -> Json:
    crc = google_crc32c.value(data).to_bytes(4)
    sums = {"md5Hash": hashlib.md5(data, usedforsecurity=False).digest(), "crc32c": crc}
    return {key: base64.b64encode(checksum).decode() for key, checksum in sums.items()}
