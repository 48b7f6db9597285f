"""Puts together what the codecs need to know of a target."""

from attrs import Factory, frozen

from omniroute.gateway.reasoning import ReasoningMemory
from omniroute.providers.catalog import ModelCatalog, quirks_of
from omniroute.providers.roster import Provider, Roster
from omniroute.wire.inbound import Inbound
from omniroute.wire.target import Target

LEAST_ROOM_TOKENS = 256


@frozen
class Targets:
    _catalog: ModelCatalog
    _memory: ReasoningMemory = Factory(ReasoningMemory)

    def describe(
        self,
        request: Inbound,
        caller_id: str,
        roster: Roster,
        provider: Provider,
        model: str,
        *,
        always_limited: bool = False,
    ) -> Target:
        kind = provider.kind_for(request.format)
        cap = self._catalog.ability("output_tokens", roster, provider, model)
        if (request.output_limit or always_limited) and (
            window := self._catalog.ability("context_tokens", roster, provider, model)
        ):
            room = max(window - request.estimate_prompt_tokens(), LEAST_ROOM_TOKENS)
            cap = min(cap or room, room)
        recall = self._memory.of(caller_id, f"{provider.name} {kind} {provider.base_url}")
        return Target(kind, model, quirks_of(provider, kind, model), recall, cap)
