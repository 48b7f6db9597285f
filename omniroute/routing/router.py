"""Makes each decision from the published states, and records enough to make it again."""

from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import frozen

from eventlog import EventLog, event
from omniroute.base.clock import Clock
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.registry import Providers, require_provider
from omniroute.routing.combos import Combos, Step
from omniroute.routing.decision import POLICY_VERSION, Facts, Route, World, decide
from omniroute.routing.health import Health

Readings = dict[str, dict[str, Any]]
"""What a decision read outside the states, by name and target."""


@frozen
class Positions:
    """How far into the log each state was when it was read."""

    combos: int
    providers: int
    health: int


@event("requests", "route_decided", topic="request_id")
@frozen
class RouteDecided:
    request_id: str
    caller_id: str
    facts: Facts
    now_ms: int
    positions: Positions
    policy_version: int
    route: Route
    readings: Readings

    def read(self, name: str, step: Step) -> Any:
        return self.readings.get(name, {}).get(step.target)


EVENTS = (RouteDecided,)


@frozen
class Router:
    _log: EventLog
    _clock: Clock
    _combos: Combos
    _providers: Providers
    _health: Health
    _catalog: ModelCatalog

    async def route(
        self, request_id: str, caller_id: str, facts: Facts, admit: Callable[[], None]
    ) -> tuple[Route, World]:
        """Returns once the decision is committed, so nothing is sent that the log does not know of.

        `admit` may still refuse a request that has somewhere to go.
        """
        world, now_ms = await self._world(), self._clock()
        positions = Positions(self._combos.position, self._providers.position, self._health.position)
        readings: Readings = {}
        route = decide(world, facts, now_ms, partial(self._read, world, readings))
        if not all(candidate.skipped for candidate in route.candidates):
            admit()
        await self._log.append(
            [RouteDecided(request_id, caller_id, facts, now_ms, positions, POLICY_VERSION, route, readings)]
        )
        return route, world

    async def preview(self, facts: Facts) -> tuple[Route, World]:
        """The route that a request would take now. Nothing is recorded."""
        world = await self._world()
        return decide(world, facts, self._clock(), partial(self._read, world, {})), world

    async def _world(self) -> World:
        await self._catalog.load(self._providers.state)
        return World(self._combos.state, self._providers.state, self._health.state)

    def _read(self, world: World, readings: Readings, name: str, step: Step) -> Any:
        value = self._catalog.ability(name, world.roster, require_provider(world.roster, step.provider), step.model)
        if value is not None:
            readings.setdefault(name, {})[step.target] = value
        return value

    async def world_at(self, positions: Positions) -> World:
        return World(
            await self._combos.state_at(positions.combos),
            await self._providers.state_at(positions.providers),
            await self._health.state_at(positions.health),
        )
