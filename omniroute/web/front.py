"""The ASGI app that every request meets first: health, the guard, then /v1 or Quart."""

from typing import Any
from urllib.parse import parse_qs

from attrs import Factory, frozen
from mcp_types import CONNECTION_CLOSED, INVALID_REQUEST

from omniroute import __version__
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.base.faults import as_refusal
from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.base.presence import Presence
from omniroute.base.proof import prove
from omniroute.gateway.vitals import Vitals
from omniroute.mcp_server.protocol import error_reply
from omniroute.web.asgi import App, Bodies, Exchange, Receive, Scope, Send
from omniroute.web.guard import Guard, Visit
from omniroute.web.rules import SOCKET_PATHS, rule_for
from omniroute.web.v1 import V1

MAX_PAGE_BODY_BYTES = 1 << 20
"""A form for the dashboard, which is read before we know who sends it."""


@frozen
class Introducer:
    """What the daemon says of itself to a client that has not yet shown a credential."""

    _owner_token: str

    def introduce(self, scope: Scope) -> dict[str, Any]:
        challenge = parse_qs(scope["query_string"].decode("latin-1")).get("challenge")
        if not challenge:
            return {}
        return {"version": __version__, "proof": prove(self._owner_token, challenge[0], *scope["server"])}


@frozen
class Front:
    _guard: Guard
    _v1: V1
    _quart: App
    _vitals: Vitals
    _introducer: Introducer
    _presence: Presence
    _bodies: Bodies = Factory(Bodies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._bodies)
        try:
            await self._serve(exchange)
        finally:
            exchange.release()

    async def _serve(self, exchange: Exchange) -> None:
        scope, send = exchange.scope, exchange.send
        if exchange.method == "OPTIONS" and b"access-control-request-method" in exchange.headers:
            await self._preflight(exchange)
            return
        if scope["type"] == "http" and rule_for(exchange.path) == "/v1":
            await self._v1.serve(exchange)
            return
        if scope["type"] == "http" and exchange.path == "/healthz" and exchange.method in ("GET", "HEAD"):
            status = self._vitals.status
            body = jsonio.encode({"status": status, **self._introducer.introduce(scope)})
            await exchange.reply_json(200 if status == "ok" else 503, body)
            return
        try:
            visit = scope["visit"] = Visit.of(exchange)
            self._guard.check_origin(exchange)
            # A local WebSocket gives its credential only after the daemon has proved itself.
            is_local_socket = scope["type"] == "websocket" and visit.local and exchange.path in SOCKET_PATHS
            if not (is_local_socket or visit.demand == "page"):
                scope["caller"] = self._guard.admit(visit)
            exchange.check_room(MAX_PAGE_BODY_BYTES if visit.demand == "page" else MAX_MESSAGE_BYTES)
            receive = await exchange.read_ahead() if scope["type"] == "http" else exchange.receive
        except Exception as error:
            await _refuse(exchange, as_refusal(error))
            return
        with self._presence.visit():
            await self._quart(scope, receive, exchange.send_with_headers if exchange.reply_headers else send)

    async def _preflight(self, exchange: Exchange) -> None:
        """A browser asks before it sends a credential, so this needs none, and it runs no route."""
        try:
            self._guard.check_origin(exchange)
        except Refusal as refusal:
            await _refuse(exchange, refusal)
            return
        exchange.reply_headers += [
            (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
            (b"access-control-allow-headers", exchange.headers.get(b"access-control-request-headers", b"")),
        ]
        await exchange.reply_json(200, b"{}")


async def _refuse(exchange: Exchange, refusal: Refusal) -> None:
    body: dict[str, Any] = {"error": {"code": refusal.code, "message": refusal.message}}
    if refusal.status in (408, 413, 503) and exchange.scope["visit"].demand == "transport":
        body = error_reply(None, INVALID_REQUEST if refusal.status == 413 else CONNECTION_CLOSED, refusal.message)
    await exchange.refuse(refusal, jsonio.encode(body))
