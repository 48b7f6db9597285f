"""Counts a prompt's tokens: by the target if it can, and else by estimate."""

from contextlib import suppress

import msgspec
import trio
from attrs import frozen
from msgspec import Struct

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.gateway.guardrails.rails import Guardrails
from omniroute.gateway.targets import Targets
from omniroute.providers.http import Disconnected, HttpClient
from omniroute.providers.registry import Providers, require_provider
from omniroute.providers.tunnel import Unreachable
from omniroute.routing.contest import Facts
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
    _guardrails: Guardrails

    async def count(self, request: Inbound, caller: Caller) -> dict[str, int]:
        route, plan, _ = self._router.preview(
            await self._router.world(facts := Facts(request.model, caller.reach)), facts
        )
        for candidate in route.available[:1]:
            provider = require_provider(plan.roster, candidate.provider)
            if provider.kind != "anthropic":
                break
            request = await self._guardrails.masked(request, caller.id)
            with trio.move_on_after(DEADLINE_S), suppress(Unreachable, Disconnected, Refusal, Unfit):
                sent = prepare(
                    request, self._targets.describe(request, caller.id, plan.roster, provider, candidate.model)
                )
                body = jsonio.encode({name: value for name, value in sent.draft.fields.items() if name != "stream"})
                headers = self._providers.headers_for(provider, provider.key(candidate.key))
                headers |= {"content-type": "application/json", **sent.headers}
                url, proxy = provider.url(f"{sent.path}/count_tokens"), self._providers.proxy_for(provider)
                async with self._http.request(
                    "POST", url, headers, body, connect_timeout_s=DEADLINE_S, proxy=proxy
                ) as reply:
                    return {"input_tokens": jsonio.decode(_COUNT, await reply.read_up_to(1 << 16)).input_tokens}
        return {"input_tokens": request.estimate_prompt_tokens(), "estimated": True}
