"""Which guardrails are on. Nothing in a request has a say in it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from attrs import frozen
from msgspec import Meta, Struct

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.base.keeper import Keeper
from omniroute.gateway.guardrails.vision import bridge_facts
from omniroute.routing.decision import World
from omniroute.routing.router import Router

Masking = Literal["off", "warn", "mask"]


class Values(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pii_requests: Masking = "off"
    pii_replies: Masking = "off"
    injection: Literal["off", "warn", "block"] = "off"
    vision_bridge_model: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    vision_bridge_max_images: Annotated[int, Meta(ge=1, le=100)] = 20


@event("guardrails", "changed", topic="name")
@frozen
class GuardrailChanged:
    name: str
    value: Any
    by: str


EVENTS = (GuardrailChanged,)


def _fold(values: Values, changed: GuardrailChanged) -> Values:
    return msgspec.convert({**msgspec.to_builtins(values), changed.name: changed.value}, Values)


def guardrail_changes(values: Values, changes: Mapping[str, Any], caller: Caller) -> list[GuardrailChanged]:
    old = msgspec.to_builtins(values)
    new = msgspec.to_builtins(jsonio.convert({**old, **changes}, Values))
    return [GuardrailChanged(name, value, caller.id) for name, value in new.items() if value != old[name]]


class GuardrailSettings(Keeper[Values]):
    def __init__(self, log: EventLog, router: Router) -> None:
        super().__init__(log, Fold("guardrails", Values(), _fold), sync=True)
        self._router = router

    async def update(self, changes: Mapping[str, Any], caller: Caller) -> Values:
        """All or nothing."""
        if model := jsonio.convert(changes, Values).vision_bridge_model:
            await self.check_bridge(model, await self._router.world())
        return await self.change(lambda values: guardrail_changes(values, changes, caller))

    async def check_bridge(self, model: str, world: World) -> None:
        await self._router.gauges.catalog.load(world.planner.roster)
        try:
            route = self._router.preview(world, bridge_facts(model, None)).route
        except Refusal as refusal:
            raise invalid("visionBridgeModel", refusal.message) from None
        if all(each.skipped == "no_vision" for each in route.candidates):
            raise invalid("visionBridgeModel", "must be a model that takes images")
