"""The sandbox's one secret, and the expiring access tokens issued against it."""

import secrets
import time


class Tokens:
    def __init__(self) -> None:
        self.secret = secrets.token_hex(24)
        self._expiry: dict[str, float] = {}

    def is_secret(self, token: str) -> bool:
        return token.isascii() and secrets.compare_digest(token, self.secret)

    def issue(self, lifetime: float) -> str:
        token = f"ya29.sandbox-{secrets.token_hex(24)}"
        self._expiry[token] = time.time() + lifetime
        return token

    def accepts(self, token: str) -> bool:
        return self.is_secret(token) or time.time() < self._expiry.get(token, 0)
