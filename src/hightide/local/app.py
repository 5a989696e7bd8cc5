"""Prefect's server as it runs on one machine.

Two writers that collide in SQLite get a 503 at once, and Prefect's client then waits 2, 4, 8 and 16 seconds, which
would delay a paid window. The collision is over in milliseconds, so the request is repeated here instead.
"""

import asyncio
import random
from dataclasses import dataclass, field
from http import HTTPStatus

from prefect.server.api.server import create_app
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REPEATS = 40
LONGEST_PAUSE_SECONDS = 0.2


@dataclass
class Exchange:
    """One request, which can be read again from its start, and whose answer is held back if it is a 503."""

    receive: Receive
    send: Send
    received: list[Message] = field(default_factory=list)
    position: int = 0
    busy: bool = False

    async def read(self) -> Message:
        if self.position == len(self.received):
            self.received.append(await self.receive())
        self.position += 1
        return self.received[self.position - 1]

    async def send_unless_busy(self, message: Message) -> None:
        self.busy = self.busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
        if not self.busy:
            await self.send(message)


def patient_app() -> ASGIApp:
    prefect = create_app()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await prefect(scope, receive, send)
            return
        exchange = Exchange(receive, send)
        for _ in range(REPEATS):
            try:
                await prefect(dict(scope), exchange.read, exchange.send_unless_busy)
            except Exception:
                # Starlette raises an error again after it has answered it.
                if not exchange.busy:
                    raise
            if not exchange.busy:
                return
            exchange.position, exchange.busy = 0, False
            await asyncio.sleep(random.uniform(0, LONGEST_PAUSE_SECONDS))
        await prefect(scope, exchange.read, send)

    return app
