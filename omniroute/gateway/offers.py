"""The names that a caller can put in `model`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal

from attrs import frozen

from omniroute.access.callers import Reach
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal
from omniroute.base.money import to_usd
from omniroute.base.turns import in_turns
from omniroute.providers.catalog import ABILITIES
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
_Abilities = tuple[Any, ...]
_UNKNOWN: _Abilities = (None,) * len(ABILITIES)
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
        abilities = cache(partial(self._abilities, planner.roster))

        def of_combo(name: str) -> Offer | None:
            with suppress(Refusal):
                plan = planner.plan(name, reach)
                members = [abilities(each.provider, each.model) for each in plan.candidates if not each.skipped]
                return Offer(name, "combo", plan.combo.created_ms if plan.combo else 0, *_best(members))
            return None

        models = await in_turns(
            lambda each: Offer(each.target, each.provider, 0, *abilities(*each[:2]) or _UNKNOWN), targets
        )
        combos = await in_turns(of_combo, [combo.name for combo in planner.book.active()], at_once=10)
        return list(filter(None, [*combos, *models, *await in_turns(of_combo, AUTO_MODELS, at_once=1)]))

    async def catalog(self, reach: Reach | None, provider: str | None, capability: Capability | None) -> dict[str, Any]:
        targets, gauges = await self._targets(reach, provider), self._router.gauges
        (planner, health), now_ms = await self._router.world(), self._clock()

        def row_of(each: Candidate) -> dict[str, Any] | None:
            purpose = next((name for name, words in _PURPOSES.items() if words.search(each.model.lower())), "chat")
            if capability not in (None, purpose):
                return None
            context_tokens, _, vision, tools = self._abilities(planner.roster, *each[:2]) or _UNKNOWN
            rates = gauges.prices.rates(planner.roster, *each[:2], at_ms=now_ms, input_only=purpose == "embedding")
            return {
                "id": each.target,
                "provider": each.provider,
                "capabilities": [purpose, *["vision"] * bool(vision), *["tools"] * bool(tools)],
                "status": _STATUSES[health.describe_breaker(each.provider, now_ms)["state"]],
                "context_length": context_tokens,
                "pricing": {
                    "inputPerMillion": to_usd(rates.input if rates else None),
                    "outputPerMillion": to_usd(rates.output if rates else None),
                },
            }

        rows = list(filter(None, await in_turns(row_of, targets)))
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

    def _abilities(self, roster: Roster, provider_name: str, model: str) -> _Abilities | None:
        if (provider := roster.get(provider_name)) is None:
            return None
        return tuple(self._router.gauges.catalog.ability(name, roster, provider, model) for name in ABILITIES)


def _best(members: list[_Abilities | None]) -> Iterator[Any]:
    known = list(filter(None, members)) or [_UNKNOWN]
    for values in zip(*known, strict=True):
        most = max((value for value in values if value is not None), default=None)
        yield None if most is False and None in values else most
