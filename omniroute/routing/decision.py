"""Routing as a pure function of the states, the request's facts, the time and a seed."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from omniroute.base.errors import invalid
from omniroute.routing.contest import Contest, Facts, Order, Read, led_by
from omniroute.routing.health import HealthBoard
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import AUTO_MODELS, Candidate, Plan, Planner, Skip
from omniroute.routing.strategies import STRATEGIES, due_for_handoff

POLICY_VERSION = 1
"""Raise it with any change that could give another route for the same inputs."""
Lead = Literal["strategy", "conversation", "role", "exploring"]


class World(NamedTuple):
    planner: Planner
    health: HealthBoard


class Route(NamedTuple):
    combo: str | None
    strategy: str | None
    candidates: tuple[Candidate, ...]
    """In the order in which those not skipped are tried."""
    lead: Lead = "strategy"
    """Why the first is first."""

    @property
    def available(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.skipped]


class Decision(NamedTuple):
    route: Route
    plan: Plan
    contest: Contest | None


def decide(world: World, facts: Facts, now_ms: int, seed: int, read: Read) -> Decision:
    """Raises a `Refusal` if the name leads nowhere."""
    if facts.traits.embeddings and facts.model in AUTO_MODELS:
        raise invalid("model", "auto does not pick for embeddings, since vectors of different models do not compare")
    plan = world.planner.plan(facts.model, facts.reach)
    combo, candidates = plan.combo, list(plan.candidates)
    _skip_unfit(candidates, plan, facts, read)
    _skip_unwell(candidates, plan, world.health, now_ms)
    if not (available := [index for index, candidate in enumerate(candidates) if not candidate.skipped]):
        # Asking again does no harm, and the provider's own words say best what is wrong with a key.
        available = [index for index, candidate in enumerate(candidates) if candidate.skipped == "key_refused"]
        for index in available:
            candidates[index] = plan.candidates[index]
    route = Route(combo.name if combo else None, combo.strategy if combo else None, tuple(candidates))
    if combo is None or len(available) < 2 or combo.strategy in ENSEMBLES:
        return Decision(route, plan, None)
    by_member: dict[int, list[int]] = {}
    for index in available if plan.has_spare_keys and STRATEGIES[combo.strategy].by_member else ():
        by_member.setdefault(plan.members[index], []).append(index)
    entrants = [own[0] for own in by_member.values()] or available
    contest = Contest(plan, combo, candidates, entrants, facts, now_ms, seed, read)
    order = [entrants[entrant] for entrant in STRATEGIES[combo.strategy].order(contest)]
    if by_member:
        order = [index for first in order for index in by_member[plan.members[first]]]
    order, lead = _overruled(order, contest)
    ordered = [candidates[index] for index in order]
    if len(ordered) < len(candidates):  # The skipped keep their places, which shows what was passed over.
        rest = iter(ordered)
        ordered = [candidate if candidate.skipped else next(rest) for candidate in candidates]
    return Decision(Route(combo.name, combo.strategy, tuple(ordered), lead), plan, contest)


def _overruled(order: Order, contest: Contest) -> tuple[Order, Lead]:
    plan, role = contest.plan, contest.facts.role
    lead: Lead = "exploring" if contest.explored else "strategy"
    if role and any(role in plan.good_at[index] for index in order):
        order, lead = sorted(order, key=lambda index: role not in plan.good_at[index]), "role"
    if contest.facts.traits.continues and contest.combo.config.sticky_conversations:
        seat = contest.read("pinned", plan)
        if seat in plan.seats and (pinned := plan.seats.index(seat)) in order:
            handing_off = (
                contest.combo.strategy == "context-relay" and due_for_handoff(contest)[contest.entrants.index(pinned)]
            )
            if not handing_off:
                return led_by(pinned, order), "conversation"
    return order, lead


def _skip_unfit(candidates: list[Candidate], plan: Plan, facts: Facts, read: Read) -> None:
    def skip(indexes: Sequence[int], reason: Skip) -> None:
        for index in indexes:
            if not candidates[index].skipped:
                candidates[index] = candidates[index]._replace(skipped=reason)

    windows = read("context_tokens", plan) or ()
    skip([index for index, window in enumerate(windows) if window and window < facts.prompt_tokens], "too_long")
    if facts.traits.has_images:
        skip([index for index, able in enumerate(read("vision", plan) or ()) if able is False], "no_vision")
    if facts.traits.has_tools:
        skip([index for index, able in enumerate(read("tools", plan) or ()) if able is False], "no_tools")


def _skip_unwell(candidates: list[Candidate], plan: Plan, health: HealthBoard, now_ms: int) -> None:
    rests, breakers = health.rests, health.breakers
    for index, (candidate, seat) in enumerate(zip(candidates, plan.seats, strict=True)) if rests or breakers else ():
        if candidate.skipped or not (seat in rests or candidate.provider in breakers):
            continue
        standing, until_ms = health.standing(candidate.provider, seat, now_ms)
        if standing != "well" and standing != "probe":
            candidates[index] = Candidate(*candidate[:4], standing, until_ms)
        elif standing == "probe":
            candidates[index] = Candidate(*candidate[:4], probe=True)
