"""The names that a caller can put in `model`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import trio
from attrs import frozen

from omniroute.access.callers import Reach
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal
from omniroute.base.money import to_usd
from omniroute.providers.roster import Roster
from omniroute.routing.plan import AUTO_MODELS, Candidate
from omniroute.routing.router import Router

Capability = Literal["chat", "embedding", "image", "audio", "video", "rerank", "moderation"]
# Providers' lists do not say what a model is for, so its name has to.
_PURPOSES: dict[Capability, re.Pattern[str]] = {
    "rerank": re.compile(r"rerank"),
    "embedding": re.compile(r"embed|\b(bge|e5|gte|minilm)\b"),
    "moderation": re.compile(r"moderation"),
    "image": re.compile(r"dall-e|\b(image|imagen|flux|diffusion)\b"),
    "audio": re.compile(r"whisper|transcribe|\b(tts|audio|realtime)\b"),
    "video": re.compile(r"\b(sora|veo)\b"),
}
_STATUSES = {"CLOSED": "available", "HALF_OPEN": "degraded", "OPEN": "unavailable"}


@frozen
class Offer:
    """A combo can do what any of its members can, since those that do not fit a request are skipped."""

    name: str
    owner: str
    created_ms: int
    """0 where we do not know it, since clients need a number."""
    context_tokens: int | None
    output_tokens: int | None
    vision: bool | None
    tools: bool | None

    def as_openai(self) -> dict[str, Any]:
        head = {"id": self.name, "object": "model", "created": self.created_ms // 1000, "owned_by": self.owner}
        return {
            **head,
            "context_length": self.context_tokens,
            "max_output_tokens": self.output_tokens,
            **self._abilities(),
        }

    def as_anthropic(self) -> dict[str, Any]:
        head = {"id": self.name, "type": "model", "display_name": self.name, "created_at": iso(self.created_ms)}
        limits = {"max_input_tokens": self.context_tokens, "max_tokens": self.output_tokens}
        return {**head, "lifecycle": "active", **limits, **self._abilities()}

    def _abilities(self) -> dict[str, Any]:
        modalities = None if self.vision is None else ["text", *["image"] * self.vision]
        return {"input_modalities": modalities, "supports_tools": self.tools}


@frozen
class Offers:
    _router: Router
    _clock: Clock

    async def within(self, reach: Reach | None) -> list[Offer]:
        targets = await self._targets(reach)
        planner, _ = await self._router.world()

        def offers_of(names: list[str]) -> Iterator[Offer]:
            for name in names:
                with suppress(Refusal):
                    plan = planner.plan(name, reach)
                    members = [each for each in plan.candidates if not each.skipped]
                    yield self._offer(
                        name, "combo", plan.combo.created_ms if plan.combo else 0, members, planner.roster
                    )

        return [
            *offers_of([combo.name for combo in planner.book.active()]),
            *(self._offer(each.target, each.provider, 0, [each], planner.roster) for each in targets),
            *offers_of(list(AUTO_MODELS)),
        ]

    async def catalog(self, reach: Reach | None, provider: str | None, capability: Capability | None) -> dict[str, Any]:
        targets, gauges, rows = await self._targets(reach, provider), self._router.gauges, []
        (planner, health), now_ms = await self._router.world(), self._clock()
        for number, each in enumerate(targets):
            if number % 50 == 0:
                await trio.lowlevel.checkpoint()
            purpose = next((name for name, words in _PURPOSES.items() if words.search(each.model.lower())), "chat")
            if capability in (None, purpose):
                offer = self._offer(each.target, each.provider, 0, [each], planner.roster)
                rates = gauges.prices.rates(planner.roster, *each[:2], at_ms=now_ms, input_only=purpose == "embedding")
                rows.append(
                    {
                        "id": each.target,
                        "provider": each.provider,
                        "capabilities": [purpose, *["vision"] * bool(offer.vision), *["tools"] * bool(offer.tools)],
                        "status": _STATUSES[health.describe_breaker(each.provider, now_ms)["state"]],
                        "context_length": offer.context_tokens,
                        "pricing": {
                            "inputPerMillion": to_usd(rates.input if rates else None),
                            "outputPerMillion": to_usd(rates.output if rates else None),
                        },
                    }
                )
        asked = [each for each in planner.roster.all() if provider in (None, each.name) and each.usable_keys()]
        failures = [
            {"provider": each.name, "status": "unavailable"} for each in asked if gauges.catalog.lists.of(each).failed
        ]
        return {
            "models": rows,
            "source": "aggregated_provider_models" if provider is None else "provider_connections",
            **({"providerFailures": failures} if failures else {}),
            **({} if asked else {"warning": "No such provider is set up with a key that is on."}),
        }

    async def _targets(self, reach: Reach | None, only: str | None = None) -> list[Candidate]:
        """Every model that a provider lists or the owner has declared."""
        names = [name.partition("/")[::2] for name in await self._router.gauges.catalog.lists.targets(only)]
        return [
            Candidate(provider, model) for provider, model in names if reach is None or reach.has_model(provider, model)
        ]

    def _offer(self, name: str, owner: str, created_ms: int, members: list[Candidate], roster: Roster) -> Offer:
        known = [(provider, each.model) for each in members if (provider := roster.get(each.provider))]

        def best(ability: str) -> Any:
            values = [
                self._router.gauges.catalog.ability(ability, roster, provider, model) for provider, model in known
            ]
            most = max((value for value in values if value is not None), default=None)
            return None if most is False and None in values else most

        return Offer(name, owner, created_ms, *map(best, ("context_tokens", "output_tokens", "vision", "tools")))
