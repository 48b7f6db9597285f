"""The gateway's routes. They are plain ASGI, since a Quart route would cost as much again as Hypercorn."""

from urllib.parse import parse_qs, quote

import trio
from attrs import Factory, frozen

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base import jsonio
from omniroute.base.drain import Drain
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.faults import as_refusal
from omniroute.base.presence import Presence
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.call import Call
from omniroute.gateway.counting import TokenCounter
from omniroute.gateway.history import ResponseHistory
from omniroute.gateway.offers import Offers
from omniroute.gateway.pipeline import Gateway
from omniroute.web.asgi import Exchange
from omniroute.web.event_stream import HEADERS, PING_EVERY_S
from omniroute.web.guard import Guard, Visit
from omniroute.web.wishes import read_wishes
from omniroute.wire.formats import CALLERS
from omniroute.wire.inbound import FIELDS, Format, Inbound

_COUNT_TOKENS = "/v1/messages/count_tokens"
_MODELS = "/v1/models"
_FORMATS: dict[str, Format] = {
    "/v1/chat/completions": "openai",
    "/v1/responses": "responses",
    "/v1/messages": "anthropic",
    _COUNT_TOKENS: "anthropic",
    "/v1/embeddings": "embeddings",
}
ROUTES = {**dict.fromkeys(_FORMATS, "POST"), _MODELS: "GET"}
_STREAM_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]


@frozen
class V1:
    _guard: Guard
    _gateway: Gateway
    _offers: Offers
    _counter: TokenCounter
    _settings: Settings
    _drain: Drain
    _presence: Presence
    _history: ResponseHistory = Factory(ResponseHistory)

    async def serve(self, exchange: Exchange) -> None:
        request_id, path = self._gateway.new_request_id(), exchange.path.rstrip("/")
        format = _FORMATS.get(path) or ("anthropic" if b"anthropic-version" in exchange.headers else "openai")
        exchange.reply_headers.append((b"x-request-id", request_id.encode()))
        if format == "anthropic":
            exchange.reply_headers.append((b"request-id", request_id.encode()))
        notices: dict[str, str] = {}
        stream = _Stream(exchange, notices)
        try:
            self._guard.check_origin(exchange)
            caller = self._guard.admit(Visit.of(exchange))
            self._presence.served_gateway = True
            exchange.check_room()
            _check_route(exchange, _MODELS if path.startswith(f"{_MODELS}/") else path)
            with self._drain.admit():
                if path not in _FORMATS:
                    await exchange.reply_json(200, jsonio.encode(await self._models(exchange, format, caller)))
                    return
                request = await self._read(exchange, format, caller)
                if path == _COUNT_TOKENS:
                    await exchange.reply_json(200, jsonio.encode(await self._counter.count(request, caller)))
                else:
                    await self._complete(
                        exchange, stream, Call(request_id, caller, request, read_wishes(exchange), notices=notices)
                    )
        except Exception as error:
            refusal, side = as_refusal(error), CALLERS[format]
            if exchange.started:
                await exchange.write(side.error_event(refusal, request_id, stream.last_output), last=True)
            else:
                if refusal.code == "budget_exceeded":  # The official SDKs would repeat any other 429.
                    exchange.reply_headers.append((b"x-should-retry", b"false"))
                await exchange.refuse(refusal, side.error_body(refusal))

    async def _read(self, exchange: Exchange, format: Format, caller: Caller) -> Inbound:
        fields = jsonio.decode(FIELDS, jsonio.checked_text(await exchange.read_body()))
        names = [name for name in CALLERS[format].headers if name in exchange.headers]
        headers = {name.decode(): exchange.header_list(name) for name in names}
        if format != "responses":
            return Inbound.of(format, fields, headers)
        expanded = self._history.expand(fields, caller.id)
        exchange.hold(sum(map(len, expanded.values())))
        return Inbound.of(format, expanded, headers)

    async def _models(self, exchange: Exchange, format: Format, caller: Caller) -> object:
        offers = await self._offers.within(caller.reach)
        models = [offer.as_anthropic() if format == "anthropic" else offer.as_openai() for offer in offers]
        names = [offer.name for offer in offers]
        if name := exchange.path.removeprefix(_MODELS).strip("/"):
            if name not in names:
                raise Refusal(404, "model_not_found", f"No model or combo is named {quoted(name)}.", field="model")
            return models[names.index(name)]
        if format != "anthropic":
            return {"object": "list", "data": models}
        query = parse_qs(exchange.scope["query_string"].decode("latin-1"))
        after, limit = query.get("after_id", [""])[0], query.get("limit", [""])[0][:9]
        if after and after not in names:
            raise invalid("after_id", "names no model")
        start = names.index(after) + 1 if after else 0
        end = start + int(limit) if limit.isdecimal() and int(limit) else len(names)
        first, last = (names[start:end] or [""])[0] or None, (names[start:end] or [""])[-1] or None
        return {"data": models[start:end], "has_more": end < len(names), "first_id": first, "last_id": last}

    async def _complete(self, exchange: Exchange, stream: "_Stream", call: Call) -> None:
        request = call.request
        pings = request.stream and self._settings.state.stream_pings and exchange.header(b"x-omniroute-pings") != "off"
        answer = None
        with exchange.departure:
            if pings:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(stream.fill_silences, CALLERS[request.format].ping)
                    answer = await self._gateway.complete(call, stream.send)
                    nursery.cancel_scope.cancel()
            else:
                answer = await self._gateway.complete(call, stream.send)
        if answer is None:
            raise Refusal(499, "caller_left", "The caller closed the connection.")
        ending = answer.attempt.ending
        if request.format == "responses":
            self._history.keep(request, call.caller.id, ending)
        if request.stream:
            await stream.send(answer.attempt, ending, last=True)
        else:
            _describe(exchange, answer.attempt, call.notices)
            await exchange.reply_json(200, ending)


def _check_route(exchange: Exchange, path: str) -> None:
    if path not in ROUTES:
        hint = " The base URL for an Anthropic client has no /v1." if path.startswith("/v1/v1/") else ""
        raise not_found(f"{quoted(exchange.path)} is not served. There are {', '.join(ROUTES)}.{hint}")
    if exchange.method != ROUTES[path]:
        exchange.reply_headers.append((b"allow", ROUTES[path].encode()))
        raise Refusal(405, "method_not_allowed", f"Use {ROUTES[path]} here.")


class _Stream:
    """The caller's side of a request. Its headers wait for the first output or the first ping."""

    def __init__(self, exchange: Exchange, notices: dict[str, str]) -> None:
        self.last_output = b""
        self._notices = notices
        self._exchange = exchange
        self._ping_at = trio.current_time() + PING_EVERY_S

    async def send(self, attempt: Attempt | None, data: bytes, *, last: bool = False) -> None:
        if attempt is not None:
            self.last_output = data
        if not self._exchange.started:
            _describe(self._exchange, attempt, self._notices)
            await self._exchange.start(200, _STREAM_HEADERS)
        self._ping_at = trio.current_time() + PING_EVERY_S
        await self._exchange.write(data, last=last)

    async def fill_silences(self, ping: bytes) -> None:
        while True:
            await trio.sleep_until(self._ping_at)
            if trio.current_time() >= self._ping_at:
                await self.send(None, ping)


def _describe(exchange: Exchange, attempt: Attempt | None, notices: dict[str, str]) -> None:
    exchange.reply_headers += [(name.encode(), text.encode()) for name, text in notices.items()]
    if attempt is not None:
        exchange.reply_headers += [
            (b"x-omniroute-provider", attempt.provider.name.encode()),
            (b"x-omniroute-model", quote(attempt.target.model, safe="/:@").encode()),
        ]
        if attempt.dropped:
            exchange.reply_headers.append((b"x-omniroute-dropped", ", ".join(map(str.strip, attempt.dropped)).encode()))
