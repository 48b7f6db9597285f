"""Counts a prompt's tokens: by the target if it can, and else by estimate."""

from contextlib import suppress

import msgspec
import trio
from attrs import frozen
from msgspec import Struct

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.gateway.targets import Targets
from omniroute.providers.http import Disconnected, HttpClient, Unreachable
from omniroute.providers.registry import Providers, require_provider
from omniroute.routing.decision import Facts
from omniroute.routing.router import Router
from omniroute.wire.formats import prepare
from omniroute.wire.inbound import Inbound
from omniroute.wire.target import Unfit

DEADLINE_S = 10


class _Count(Struct):
    input_tokens: int


_COUNT = msgspec.json.Decoder(_Count)


@frozen
class TokenCounter:
    _router: Router
    _providers: Providers
    _targets: Targets
    _http: HttpClient

    async def count(self, request: Inbound, caller: Caller) -> dict[str, int]:
        route, world = await self._router.preview(Facts(request.model, caller.reach))
        for candidate in [each for each in route.candidates if not each.skipped][:1]:
            provider = require_provider(world.roster, candidate.provider)
            if provider.kind != "anthropic":
                break
            with trio.move_on_after(DEADLINE_S), suppress(Unreachable, Disconnected, Refusal, Unfit):
                sent = prepare(
                    request, self._targets.describe(request, caller.id, world.roster, provider, candidate.model)
                )
                body = jsonio.encode({name: value for name, value in sent.draft.fields.items() if name != "stream"})
                headers = {"content-type": "application/json", **self._providers.headers_for(provider), **sent.headers}
                url = provider.url(f"{sent.path}/count_tokens")
                async with self._http.request("POST", url, headers, body, connect_timeout_s=DEADLINE_S) as reply:
                    return {"input_tokens": jsonio.decode(_COUNT, await reply.read_up_to(1 << 16)).input_tokens}
        return {"input_tokens": request.estimate_prompt_tokens(), "estimated": True}
