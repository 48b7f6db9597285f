"""Who may use the dashboard: whoever has opened a one-time link of the owner's.

Browsers send a host's cookies to all its ports, where another user of the machine may listen. So the cookie only lets
pages be read. A change also needs a token that the browser keeps for this port alone, and that no later page holds.
"""

import hmac
import secrets
from typing import NamedTuple

from omniroute.access.callers import Caller
from omniroute.base.clock import DAY_MS, MINUTE_MS, Clock
from omniroute.base.errors import Refusal

LINK_LIFE_MS = 5 * MINUTE_MS
VISIT_LIFE_MS = 7 * DAY_MS
MAX_LINKS = 100


class Pass(NamedTuple):
    cookie: str
    csrf_token: str


class SignIn:
    """A pass is signed, not stored, so it outlives a restart and ends with the owner token."""

    def __init__(self, owner_token: str, clock: Clock) -> None:
        self._secret = owner_token.encode()
        self._clock = clock
        self._links: dict[str, int] = {}

    def new_code(self, caller: Caller) -> str:
        if not caller.is_owner:
            raise Refusal(403, "AUTH_SCOPE", "Only the owner may open the dashboard.")
        code = secrets.token_urlsafe(24)
        self._links = dict([*self._links.items(), (code, self._clock() + LINK_LIFE_MS)][-MAX_LINKS:])
        return code

    def redeem(self, code: str) -> Pass | None:
        if self._links.pop(code, 0) < self._clock():
            return None
        return self._pass(f"{self._clock() + VISIT_LIFE_MS}-{secrets.token_hex(8)}")

    def recognise(self, cookie: str) -> Pass | None:
        genuine = self._pass(name := cookie.partition(".")[0])
        return genuine if same(cookie, genuine.cookie) and int(name.partition("-")[0]) > self._clock() else None

    def _pass(self, name: str) -> Pass:
        def sign(purpose: str) -> str:
            return hmac.digest(self._secret, f"dashboard {purpose} {name}".encode(errors="replace"), "sha256").hex()

        return Pass(f"{name}.{sign('cookie')}", sign("changes"))


def same(given: str, genuine: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), genuine.encode(errors="replace"))
