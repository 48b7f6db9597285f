"""Makes each decision from the published states, and records enough to make it again."""

from attrs import frozen

from eventlog import EventLog, event
from omniroute.base.clock import Clock
from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combos
from omniroute.routing.decision import POLICY_VERSION, Facts, Route, World, decide
from omniroute.routing.health import Health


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


EVENTS = (RouteDecided,)


class Router:
    def __init__(self, log: EventLog, clock: Clock, combos: Combos, providers: Providers, health: Health) -> None:
        self._log = log
        self._clock = clock
        self._combos = combos
        self._providers = providers
        self._health = health

    async def route(self, request_id: str, caller_id: str, facts: Facts) -> tuple[Route, World]:
        """Returns once the decision is committed, so nothing is sent that the log does not know of."""
        world = World(self._combos.state, self._providers.state, self._health.state)
        positions = Positions(self._combos.position, self._providers.position, self._health.position)
        now_ms = self._clock()
        route = decide(world, facts, now_ms)
        await self._log.append([RouteDecided(request_id, caller_id, facts, now_ms, positions, POLICY_VERSION, route)])
        return route, world

    async def world_at(self, positions: Positions) -> World:
        return World(
            await self._combos.state_at(positions.combos),
            await self._providers.state_at(positions.providers),
            await self._health.state_at(positions.health),
        )
