"""Decides, for every request, who is calling and whether they may use the route."""

import hmac
from urllib.parse import urlsplit

from omniroute.access.callers import OWNER, Caller
from omniroute.base.errors import Refusal
from omniroute.base.loopback import is_loopback
from omniroute.web.asgi import Exchange

SOCKET_PATHS = ("/api/mcp/attach", "/api/log/tail")
_FORWARDING = frozenset(
    {
        b"forwarded",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-proto",
        b"x-real-ip",
        b"cf-connecting-ip",
        b"via",
    }
)
_HOW_TO_GET_A_KEY = "Send `Authorization: Bearer KEY`. `omniroute token` prints the owner's key."


class Guard:
    def __init__(self, owner_token: str, *, trust_loopback: bool) -> None:
        self._owner_token = owner_token.encode()
        self._trust_loopback = trust_loopback

    def admit(self, exchange: Exchange) -> Caller | None:
        """`None` for a local WebSocket, which gives its credential after the daemon has proved itself."""
        _check_origin(exchange)
        credential, local = credential_of(exchange), is_local(exchange)
        if not credential and local and exchange.scope["type"] == "websocket" and exchange.path in SOCKET_PATHS:
            return None
        if local and self._trust_loopback and not self._is_owner(credential):
            return OWNER
        return self.identify(credential)

    def identify(self, credential: str) -> Caller:
        if self._is_owner(credential):
            return OWNER
        problem = "This key is not valid." if credential else "A key is needed."
        raise Refusal(401, "AUTH_001", f"{problem} {_HOW_TO_GET_A_KEY}")

    def _is_owner(self, credential: str) -> bool:
        return hmac.compare_digest(credential.encode(), self._owner_token)


def credential_of(exchange: Exchange) -> str:
    scheme, _, bearer = exchange.header(b"authorization").partition(" ")
    return (bearer if scheme.lower() == "bearer" else exchange.header(b"x-api-key")).strip()


def is_local(exchange: Exchange) -> bool:
    """Headers can only make a caller remote, never local."""
    return (
        is_loopback(exchange.scope["client"][0])
        and is_loopback(_host_name(exchange.header(b"host")))
        and _FORWARDING.isdisjoint(exchange.headers)
    )


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _check_origin(exchange: Exchange) -> None:
    origin, host = exchange.header(b"origin"), exchange.header(b"host")
    if origin and not (origin == f"http://{host}" and is_loopback(_host_name(host))):
        raise Refusal(403, "ORIGIN_REFUSED", "Requests from other web pages are refused.")
