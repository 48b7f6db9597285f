"""The ASGI app that every request meets first: health, the guard, then /v1 or Quart."""

from typing import Any
from urllib.parse import parse_qs

from attrs import frozen

from omniroute import __version__
from omniroute.base import jsonio
from omniroute.base.errors import not_found
from omniroute.base.faults import as_refusal
from omniroute.base.presence import Presence
from omniroute.base.proof import prove
from omniroute.gateway.vitals import Vitals
from omniroute.web.asgi import App, Exchange, Receive, Scope, Send
from omniroute.web.guard import Guard
from omniroute.web.v1 import V1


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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        section = exchange.path.split("/", 2)[:2]
        if scope["type"] == "http" and section == ["", "v1"]:
            await self._v1.serve(exchange)
            return
        if scope["type"] == "http" and exchange.path == "/healthz" and exchange.method in ("GET", "HEAD"):
            status = self._vitals.status
            body = jsonio.encode({"status": status, **self._introducer.introduce(scope)})
            await exchange.reply_json(200 if status == "ok" else 503, body)
            return
        try:
            if section not in (["", "api"], ["", "mcp"]):
                raise not_found("Nothing is served here. The gateway is under /v1.")
            scope["caller"] = self._guard.admit(exchange)
            exchange.check_declared_size()
        except Exception as error:
            refusal = as_refusal(error)
            await exchange.refuse(refusal, jsonio.encode({"error": {"code": refusal.code, "message": refusal.message}}))
            return
        with self._presence.visit():
            await self._quart(scope, receive, send)
