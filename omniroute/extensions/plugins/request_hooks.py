"""Runs plugins' hooks around a gateway request. One that can block or rewrite fails closed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio
from attrs import evolve, frozen
from msgspec import Raw, Struct

from eventlog import EventLog
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.extensions.plugins.crew import ANY, Crew
from omniroute.extensions.plugins.host import Host
from omniroute.extensions.plugins.manifest import Hook
from omniroute.gateway.call import Answer, Call
from omniroute.routing.explain import total_usd
from omniroute.spend.attempts import RequestFailed
from omniroute.wire.inbound import Inbound, head


class _Verdict(Struct, forbid_unknown_fields=True):
    """A misspelt `blocked` must not let a request through."""

    body: dict[str, Raw] | None = None
    metadata: dict[str, Any] | None = None
    blocked: bool = False
    response: Raw = Raw(b"null")


_VERDICT = msgspec.json.Decoder(_Verdict | None)
_STREAM_FIELDS = ("stream", "stream_options")


@frozen
class RequestHooks:
    _crew: Crew
    _log: EventLog

    @property
    def is_on(self) -> bool:
        return bool(self._crew.on_duty)

    async def around(self, call: Call, complete: Callable[[Call], Awaitable[Answer]]) -> Answer:
        metadata: dict[str, Any] = {}
        try:
            call = await self._before(call, metadata)
            answer = await complete(call)
        except Refusal as refusal:
            error = {"status": refusal.status, "code": refusal.code, "message": refusal.message}
            for host in self._serving("onError"):
                with suppress(Refusal):
                    await self._crew.call(host, "onError", _context(call, metadata) | {"error": error}, ANY)
            raise
        for host in self._serving("onResponse"):
            await self._after(host, call, metadata, answer)
        return answer

    def _serving(self, hook: Hook) -> list[Host]:
        return [host for host in self._crew.on_duty.values() if host.manifest.hooks.get(hook)]

    async def _before(self, call: Call, metadata: dict[str, Any]) -> Call:
        began_at = trio.current_time()
        try:
            for host in self._serving("onRequest"):
                verdict = await self._ask(host, "onRequest", _context(call, metadata))
                metadata |= verdict.metadata or {}
                if verdict.body is not None:
                    call = evolve(call, request=_rewritten(call.request, verdict.body, host))
        except Refusal as refusal:
            took_ms = round((trio.current_time() - began_at) * 1000)
            await self._log.append([RequestFailed(call.request_id, call.caller.id, None, took_ms, refusal.code)])
            raise
        return call

    async def _after(self, host: Host, call: Call, metadata: dict[str, Any], answer: Answer) -> None:
        attempt, usage = answer.attempt, answer.attempts[-1].usage
        context = _context(call, metadata) | {
            "provider": attempt.provider.name,
            "model": attempt.target.model,
            "response": None if call.request.stream else Raw(attempt.ending),
            "usage": {"promptTokens": usage.prompt, "outputTokens": usage.output, "usd": total_usd(answer.attempts)},
        }
        if call.request.stream:  # It has been sent, so the hook can only look on.
            with suppress(Refusal):
                await self._crew.call(host, "onResponse", context, ANY)
        elif head(response := (await self._ask(host, "onResponse", context)).response) == b"{":
            attempt.ending = bytes(response)
        elif head(response) != b"n":
            raise _failed(host, "its response is not an object")

    async def _ask(self, host: Host, hook: Hook, context: dict[str, Any]) -> _Verdict:
        try:
            verdict = await self._crew.call(host, hook, context, _VERDICT) or _Verdict()
        except Refusal as refusal:
            raise _failed(host, refusal.code) from None
        if verdict.blocked:
            said = jsonio.decode(ANY, verdict.response)
            message = f"The plugin {host.manifest.name} blocked this request. {_reason(said)}".strip()
            raise Refusal(403, "plugin_blocked", message)
        return verdict


def _context(call: Call, metadata: dict[str, Any]) -> dict[str, Any]:
    request = call.request
    return {
        "requestId": call.request_id,
        "format": request.format,
        "body": request.fields,
        "model": request.model,
        "provider": None,
        "apiKeyInfo": {"id": call.caller.id, "scopes": call.caller.scopes},
        "metadata": metadata,
    }


def _rewritten(request: Inbound, body: dict[str, Raw], host: Host) -> Inbound:
    """Whether the reply is streamed is the caller's choice alone."""
    fields = {name: value for name, value in body.items() if name not in _STREAM_FIELDS}
    fields |= {name: request.fields[name] for name in _STREAM_FIELDS if name in request.fields}
    try:
        return Inbound.of(request.format, fields, request.headers)
    except Refusal as refusal:
        raise _failed(host, f"its body is not a valid request: {refusal.message}") from None


def _reason(said: object) -> str:
    match said:
        case {"error": inner} | {"message": inner}:
            return _reason(inner)
    return said[:1000] if isinstance(said, str) else ""


def _failed(host: Host, why: str) -> Refusal:
    name = host.manifest.name
    cure = f"See `omniroute plugins runs {name}`, or deactivate it."
    return Refusal(503, "plugin_failed", f"The plugin {name} failed ({why}), so the request is refused. {cure}")
