"""The gateway's routes. They are plain ASGI, since a Quart route would cost as much again as Hypercorn."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base import jsonio
from omniroute.base.drain import Drain
from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.base.faults import as_refusal
from omniroute.base.presence import Presence
from omniroute.gateway.catalog import Catalog
from omniroute.gateway.pipeline import Call, Gateway
from omniroute.routing.decision import Candidate
from omniroute.web.asgi import Exchange
from omniroute.web.event_stream import HEADERS, PING_EVERY_S
from omniroute.web.guard import Guard, Visit
from omniroute.wire.chat.errors import error_body, error_event
from omniroute.wire.chat.request import ChatRequest
from omniroute.wire.sse import COMMENT_PING

ROUTES = {"/v1/chat/completions": "POST", "/v1/models": "GET"}
_STREAM_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]


@frozen
class V1:
    _guard: Guard
    _gateway: Gateway
    _catalog: Catalog
    _settings: Settings
    _drain: Drain
    _presence: Presence

    async def serve(self, exchange: Exchange) -> None:
        request_id = self._gateway.new_request_id()
        exchange.reply_headers.append((b"x-request-id", request_id.encode()))
        try:
            self._guard.check_origin(exchange)
            caller = self._guard.admit(Visit.of(exchange))
            self._presence.served_gateway = True
            exchange.check_declared_size()
            with self._drain.admit():
                await self._handler(exchange)(exchange, caller, request_id)
        except Exception as error:
            refusal = as_refusal(error)
            if exchange.started:
                await exchange.write(error_event(refusal), last=True)
            else:
                await exchange.refuse(refusal, error_body(refusal))

    def _handler(self, exchange: Exchange) -> Callable[[Exchange, Caller, str], Awaitable[None]]:
        path = exchange.path.rstrip("/")
        if path == "/v1/chat/completions":
            method, handler = "POST", self._complete
        elif path == "/v1/models" or path.startswith("/v1/models/"):
            method, handler = "GET", self._models
        else:
            raise not_found(f"{quoted(exchange.path)} is not served. There are /v1/chat/completions and /v1/models.")
        if exchange.method != method:
            exchange.reply_headers.append((b"allow", method.encode()))
            raise Refusal(405, "method_not_allowed", f"Use {method} here.")
        return handler

    async def _models(self, exchange: Exchange, caller: Caller, request_id: str) -> None:
        models = await self._catalog.models(caller.reach)
        found: object = {"object": "list", "data": models}
        if name := exchange.path.removeprefix("/v1/models").strip("/"):
            found = next((model for model in models if model["id"] == name), None)
            if found is None:
                raise Refusal(404, "model_not_found", f"No model or combo is named {quoted(name)}.", field="model")
        await exchange.reply_json(200, jsonio.encode(found))

    async def _complete(self, exchange: Exchange, caller: Caller, request_id: str) -> None:
        request = ChatRequest.parse(await exchange.read_body())
        pings = request.stream and self._settings.state.stream_pings and exchange.header(b"x-omniroute-pings") != "off"
        stream = _Stream(exchange)
        answer = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stream.watch, nursery.cancel_scope, COMMENT_PING if pings else None)
            answer = await self._gateway.complete(Call(request_id, caller, request), stream.send)
            nursery.cancel_scope.cancel()
        if answer is None:
            raise Refusal(499, "caller_left", "The caller closed the connection.")
        if request.stream:
            await stream.send(answer.target, answer.ending, last=True)
        else:
            _name_target(exchange, answer.target)
            await exchange.reply_json(200, answer.ending)


class _Stream:
    """The caller's side of a request. Its headers wait for the first output or the first ping."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._writing = trio.Lock()
        self._ping_at = trio.current_time() + PING_EVERY_S

    async def send(self, target: Candidate | None, data: bytes, *, last: bool = False) -> None:
        try:
            self._writing.acquire_nowait()
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            with trio.CancelScope(shield=True):  # Hypercorn counts bytes as sent before it waits to send them.
                if not self._exchange.started:
                    _name_target(self._exchange, target)
                    await self._exchange.start(200, _STREAM_HEADERS)
                await self._exchange.write(data, last=last)
        finally:
            self._ping_at = trio.current_time() + PING_EVERY_S
            self._writing.release()

    async def watch(self, request: trio.CancelScope, ping: bytes | None) -> None:
        """Fill silences, and cancel the request when the caller leaves: a send would never say so."""
        while True:
            with trio.move_on_at(self._ping_at if ping else float("inf")):
                await self._exchange.receive()
                request.cancel()
                return
            if ping and trio.current_time() >= self._ping_at:
                await self.send(None, ping)


def _name_target(exchange: Exchange, target: Candidate | None) -> None:
    if target is not None:
        exchange.reply_headers += [
            (b"x-omniroute-provider", target.provider.encode()),
            (b"x-omniroute-model", quote(target.model, safe="/:@").encode()),
        ]
