"""A container's log: its lines with their times, and the options with which it is read."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import BinaryIO

MOST_BYTES = 10 * 2**20  # A kubelet rotates a log at this size, and serves only the newest file.
LONGEST_LINE = 2**18


@dataclass(frozen=True, slots=True)
class Line:
    nanoseconds: int
    stream: str  # stdout or stderr
    text: bytes  # with its newline, if it has one

    @property
    def timestamp(self) -> str:
        seconds, fraction = divmod(self.nanoseconds, 10**9)
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"


class Log:
    def __init__(self, written: Callable[[Line], None]) -> None:
        self.count = 0  # of all lines ever written
        self._written = written
        self._lines: deque[Line] = deque()
        self._size = 0

    def write(self, text: bytes, stream: str = "stdout") -> None:
        line = Line(time.time_ns(), stream, text)
        self._lines.append(line)
        self.count += 1
        self._size += len(text)
        while self._size > MOST_BYTES:
            self._size -= len(self._lines.popleft().text)
        self._written(line)

    def last(self, count: int) -> list[Line]:
        return list(itertools.islice(reversed(self._lines), min(count, self.count)))[::-1]

    async def copy(self, pipe: BinaryIO, stream: str) -> None:
        """Log what comes through a pipe, until its last writer is gone."""
        reader = asyncio.StreamReader()
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        rest = b""
        try:
            while chunk := await reader.read(2**16):
                *whole, rest = (rest + chunk).split(b"\n")
                for text in whole:
                    self.write(text + b"\n", stream)
                if len(rest) > LONGEST_LINE:
                    self.write(rest, stream)
                    rest = b""
            if rest:
                self.write(rest, stream)
        finally:
            transport.close()


class Reader:
    """One request for a log. Raises ValueError for options that Kubernetes refuses."""

    def __init__(self, log: Log, options: Mapping[str, str]) -> None:
        for option in ("tailLines", "limitBytes", "sinceSeconds"):
            if not options.get(option, "0").isdecimal():
                raise ValueError(f"{option} must be a whole number")
            if option != "tailLines" and int(options.get(option, 1)) < 1:
                raise ValueError(f"{option} must be greater than 0")
        if "sinceTime" in options and "sinceSeconds" in options:
            raise ValueError("at most one of `sinceTime` or `sinceSeconds` may be specified")
        if _is_set(options, "previous"):
            raise ValueError("previous terminated container not found")
        self.follows = _is_set(options, "follow")
        self._log, self._stamps, self._since = log, _is_set(options, "timestamps"), _since(options)
        self._position = log.count - int(options.get("tailLines", log.count))
        self._room = int(options["limitBytes"]) if "limitBytes" in options else None

    @property
    def is_full(self) -> bool:
        return self._room == 0

    def read(self) -> bytes:
        """What has been written since the last call."""
        lines = [line for line in self._log.last(self._log.count - self._position) if line.nanoseconds >= self._since]
        self._position = self._log.count
        text = b"".join(f"{line.timestamp} ".encode() + line.text if self._stamps else line.text for line in lines)
        if self._room is not None:
            text = text[: self._room]
            self._room -= len(text)
        return text


def _is_set(options: Mapping[str, str], name: str) -> bool:
    return options.get(name, "").lower() in ("true", "1")


def _since(options: Mapping[str, str]) -> int:
    if "sinceSeconds" in options:
        return time.time_ns() - int(options["sinceSeconds"]) * 10**9
    if "sinceTime" not in options:
        return 0
    moment = datetime.fromisoformat(options["sinceTime"])
    if moment.tzinfo is None:
        raise ValueError("sinceTime must be an RFC 3339 time, with its zone")
    # The API server passes only whole seconds on to the kubelet.
    return int(moment.timestamp()) * 10**9
