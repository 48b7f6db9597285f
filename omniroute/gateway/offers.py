"""The names that a caller can put in `model`."""

from typing import Any

from attrs import frozen

from omniroute.access.callers import Reach
from omniroute.base.clock import iso
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combos, Step
from omniroute.routing.decision import members, within_reach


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
    _combos: Combos
    _providers: Providers
    _catalog: ModelCatalog

    async def within(self, reach: Reach | None) -> list[Offer]:
        await self._catalog.load(self._providers.state)
        targets = [Step(*name.split("/", 1)) for name in await self._catalog.lists.targets()]
        book = self._combos.state
        usable = ((combo, within_reach(reach, combo, members(book, combo))) for combo in book.by_name.values())
        return [
            *(
                self._offer(combo.name, "combo", combo.created_ms, steps)
                for combo, steps in usable
                if combo.active and steps
            ),
            *(self._offer(step.target, step.provider, 0, [step]) for step in within_reach(reach, None, targets)),
        ]

    def _offer(self, name: str, owner: str, created_ms: int, steps: list[Step]) -> Offer:
        roster = self._providers.state
        known = [(provider, step.model) for step in steps if (provider := roster.get(step.provider))]

        def best(ability: str) -> Any:
            values = [self._catalog.ability(ability, roster, provider, model) for provider, model in known]
            most = max((value for value in values if value is not None), default=None)
            return None if most is False and None in values else most

        return Offer(name, owner, created_ms, *map(best, ("context_tokens", "output_tokens", "vision", "tools")))
