"""Makes each decision from the published states, and notes enough to make it again."""

from functools import partial
from random import getrandbits
from typing import Any, NamedTuple

from attrs import frozen

from eventlog import event
from omniroute.base.clock import DAY_MS, Clock
from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combos
from omniroute.routing.contest import Facts, Reading
from omniroute.routing.decision import POLICY_VERSION, Decision, Route, World, decide
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import Health
from omniroute.routing.plan import Plan, Planner
from omniroute.spend.usage import UsageBook

RECALLED_ATTEMPTS = 2000


class Positions(NamedTuple):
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
    seed: int
    positions: Positions
    policy_version: int
    route: Route
    readings: dict[str, Any]

    def read(self, name: Reading, plan: Plan) -> Any:
        return self.readings.get(name)


EVENTS = (RouteDecided,)


class Router:
    def __init__(self, clock: Clock, combos: Combos, providers: Providers, health: Health, gauges: Gauges) -> None:
        self.gauges = gauges
        self._clock = clock
        self._combos = combos
        self._providers = providers
        self._health = health
        self._planner = Planner(combos.state, providers.state)

    async def recall(self, usage: UsageBook) -> None:
        """At a start, so that latencies, turns and conversations go on where they were."""
        for row in await usage.latest_attempts(self._clock() - DAY_MS, RECALLED_ATTEMPTS):
            self.gauges.recall(row, self._combos.state)

    async def world(self, facts: Facts | None = None) -> World:
        """It is current until the caller awaits. With a request's facts, what its decision reads is made ready."""
        await self.gauges.catalog.load(self._providers.state)
        if facts:
            await self.gauges.read_ahead(self._current().planner.plan(facts.model, facts.reach), self._clock())
        return self._current()

    def _current(self) -> World:
        book, roster = self._combos.state, self._providers.state
        if self._planner.book is not book or self._planner.roster is not roster:
            self._planner = Planner(book, roster)
        return World(self._planner, self._health.state)

    async def route(self, request_id: str, caller_id: str, facts: Facts) -> tuple[RouteDecided, Plan]:
        """The event is to be committed before anything is sent."""
        world, now_ms, seed = await self.world(facts), self._clock(), getrandbits(32)
        positions = Positions(self._combos.position, self._providers.position, self._health.position)
        readings: dict[str, Any] = {}

        def read(name: Reading, plan: Plan) -> Any:
            if (value := self.gauges.read(facts, now_ms, name, plan)) is not None:
                readings[name] = value
            return value

        route, plan, _ = decide(world, facts, now_ms, seed, read)
        return RouteDecided(
            request_id, caller_id, facts, now_ms, seed, positions, POLICY_VERSION, route, readings
        ), plan

    def preview(self, world: World, facts: Facts, seed: int = 9999) -> Decision:
        """The route that a request could take now. Nothing changes. The usual seed is one that never explores."""
        now_ms = self._clock()
        return decide(world, facts, now_ms, seed, partial(self.gauges.read, facts, now_ms))

    async def world_at(self, positions: Positions) -> World:
        book = await self._combos.state_at(positions.combos)
        roster = await self._providers.state_at(positions.providers)
        return World(Planner(book, roster), await self._health.state_at(positions.health))
