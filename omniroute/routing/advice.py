"""Questions about routes that are answered by the real decision, with no call made and nothing changed."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from math import inf
from random import Random
from typing import Any

import trio
from attrs import evolve, frozen

from omniroute.access.callers import Caller
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal, not_found
from omniroute.base.money import to_usd
from omniroute.base.turns import in_turns
from omniroute.providers.roster import Task
from omniroute.routing.book import NESTED, Combo
from omniroute.routing.contest import Facts
from omniroute.routing.decision import Decision, World
from omniroute.routing.meters import Sketch
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import Candidate, Plan, Planner
from omniroute.routing.router import Router
from omniroute.routing.wording import skip_reason, why_first
from omniroute.spend.reports import ratio
from omniroute.wire.reply import Usage

DRAWS = 1000
TYPICAL = Usage(1000, 500)
"""The request by which combos' costs are compared."""
SPEED_WEIGHTS = {
    "ttft": 0.25,
    "tps": 0.2,
    "e2e": 0.18,
    "p95": 0.12,
    "health": 0.05,
    "reliability": 0.15,
    "stability": 0.05,
}
_HEALTH = {"CLOSED": 1.0, "HALF_OPEN": 0.5, "OPEN": 0.0}


@frozen
class _Prospect:
    combo: Combo
    first: Candidate
    marked: bool
    usd: float | None
    sketch: Sketch

    def rank(self) -> tuple[object, ...]:
        success = self.sketch.success
        return (
            not self.marked,
            -round(1 if success is None else success, 1),
            inf if self.usd is None else self.usd,
            self.sketch.mean_ms or inf,
        )

    def facts(self, task: Task) -> str:
        sketch = self.sketch
        cost = (
            "price unknown"
            if self.usd is None
            else f"${self.usd:.6f} for {TYPICAL.input} tokens in and {TYPICAL.output} out"
        )
        measured = f"{sketch.answered} of {sketch.samples} calls answered" if sketch.samples else "no calls measured"
        marked = f"marked good at {task}" if self.marked else f"not marked good at {task}"
        return (
            f"{self.first.target} would answer: {marked}; {cost}; {measured}"
            + f", in {sketch.mean_ms} ms on average" * bool(sketch.answered)
        )


@frozen
class Advisor:
    _router: Router
    _clock: Clock

    async def simulate(self, name: str, combo_id: str | None, usage: Usage, caller: Caller) -> dict[str, Any]:
        world = await self._router.world()
        if combo_id is not None:
            name = f"{NESTED}/{world.planner.book.require(combo_id).name}"
        facts = Facts(name, caller.reach, usage.prompt)
        try:
            decision = self._router.preview(world := await self._router.world(facts), facts)
        except Refusal as refusal:
            if refusal.code != "model_not_found" or not (active := world.planner.book.active()):
                raise
            decision = self._router.preview(world, facts := facts._replace(model=active[0].name))
        route, odds = decision.route, await self._odds(world, facts, decision)
        path = sorted(route.available, key=lambda each: -odds.get(each.seat, 0))
        costs = await in_turns(lambda each: self._usd(decision.plan, each, usage), path)
        known, together = [cost for cost in costs if cost is not None], route.strategy in ENSEMBLES
        meters_of = cache(partial(self._router.gauges.meters, self._clock()))

        def describe(each: Candidate, cost: float | None) -> dict[str, Any]:
            meter = meters_of(each.provider).get(each.seat)
            quota = meter.quota(self._clock()) if meter else None
            return {
                "provider": each.provider,
                "model": each.model,
                "key": each.key,
                "probability": round(odds.get(each.seat, 0), 2),
                "estimatedCost": cost,
                "healthStatus": self._breaker(world, each),
                "quotaAvailable": quota and round(100 * quota.left, 1),
            }

        return {
            "combo": route.combo,
            "strategy": route.strategy,
            "reason": why_first(route) if path else None,
            "simulatedPath": await in_turns(lambda pair: describe(*pair), zip(path, costs, strict=True)),
            "skipped": [
                {"model": each.target, "reason": skip_reason(each)} for each in route.candidates if each.skipped
            ],
            "fallbackTree": {
                "primary": path[0].target if path else None,
                "fallbacks": [each.target for each in path[1:]],
                "worstCaseCost": (sum if together else max)(known) if known and known == costs else None,
                "bestCaseCost": (sum if together else min)(known) if known else None,
            },
        }

    async def best_combo(
        self, task: Task, most_usd: float | None, most_ms: float | None, caller: Caller
    ) -> dict[str, Any]:
        """By the owner's marks for the task, then measured success, price and speed."""
        world, prospects = await self._router.world(), []
        for combo in world.planner.book.active():
            await trio.lowlevel.checkpoint()
            with suppress(Refusal, IndexError):
                route, plan, _ = self._router.preview(world, Facts(combo.name, caller.reach, role=task))
                first, called = route.available[0], route.available[: None if combo.strategy in ENSEMBLES else 1]
                costs = [self._usd(plan, each, TYPICAL) for each in called]
                marked = task in plan.roster.facts(first.provider, first.model).good_at
                usd = None if None in costs else sum(filter(None, costs))
                prospects.append(_Prospect(combo, first, marked, usd, self._sketch(first)))
        fitting = [
            each
            for each in sorted(prospects, key=_Prospect.rank)
            if (most_usd is None or (each.usd is not None and each.usd <= most_usd))
            and (most_ms is None or (each.sketch.mean_ms or 0) <= most_ms)
        ]
        if not fitting:
            raise not_found(
                "No combo meets the constraints." if prospects else "No combo that is on has a target available."
            )
        best, *others = fitting
        free = next((each.combo for each in others if each.usd == 0), None)
        return {
            "recommendedCombo": {"id": best.combo.id, "name": best.combo.name, "reason": best.facts(task)},
            "alternatives": [
                {"id": each.combo.id, "name": each.combo.name, "tradeoff": each.facts(task)} for each in others[:3]
            ],
            "freeAlternative": free and {"id": free.id, "name": free.name},
        }

    async def members(self, combo: Combo, caller: Caller) -> Decision:
        """A combo's route even if it is off."""
        planner, health = await self._router.world()
        book = planner.book if combo.active else planner.book.having(evolve(combo, active=True))
        world = World(planner if combo.active else Planner(book, planner.roster), health)
        return self._router.preview(world, Facts(combo.name, caller.reach))

    async def by_speed(
        self, combos: list[Combo], weights: Mapping[str, float], caller: Caller, *, unwell_too: bool
    ) -> list[dict[str, Any]]:
        """Fastest first. What has no answer measured has no score, and comes last."""
        found: dict[str, Candidate] = {}
        for combo in combos:
            await trio.lowlevel.checkpoint()
            with suppress(Refusal):
                for each in (await self.members(combo, caller)).route.candidates:
                    if not each.skipped or (unwell_too and each.until_ms and each.target not in found):
                        found[each.target] = each
        world = await self._router.world()
        measured = await in_turns(
            lambda each: _speeds(self._sketch(each), self._breaker(world, each)), found.values(), at_once=10
        )
        scores = await in_turns(partial(_speed_score, _spans(measured), weights), measured)
        rows = [
            {"provider": each.provider, "model": each.model, **score, "metrics": own}
            for each, score, own in zip(found.values(), scores, measured, strict=True)
        ]
        unwell = {id(row) for row, each in zip(rows, found.values(), strict=True) if each.skipped}
        return sorted(rows, key=lambda row: (id(row) in unwell, row["score"] is None, -(row["score"] or 0)))

    async def _odds(self, world: World, facts: Facts, decision: Decision) -> dict[str, float]:
        """Of being called first."""
        route = decision.route
        if route.strategy in ENSEMBLES:
            return {each.seat: 1 for each in {each.voice: each for each in reversed(route.available)}.values()}
        if decision.contest is None or not (decision.contest.drew or route.strategy == "auto"):
            return {each.seat: 1 for each in route.available[:1]}
        firsts = Counter[str]()
        # The seeds that make `auto` explore come first. After one that draws nothing, the rest all give its route.
        for done, seed in enumerate(sorted(Random(0).sample(range(2**32), DRAWS), key=lambda seed: seed % 10_000)):
            await trio.lowlevel.checkpoint()
            route, _, contest = self._router.preview(world, facts, seed)
            drew = contest is not None and contest.drew
            firsts.update({each.seat: 1 if drew else DRAWS - done for each in route.available[:1]})
            if not drew:
                break
        return {seat: count / DRAWS for seat, count in firsts.items()}

    def _usd(self, plan: Plan, candidate: Candidate, usage: Usage) -> float | None:
        rates = self._router.gauges.prices.rates(
            plan.roster, *candidate[:2], at_ms=self._clock(), prompt_tokens=usage.prompt
        )
        return to_usd(rates.nano_usd(usage) if rates else None)

    def _sketch(self, candidate: Candidate) -> Sketch:
        return self._router.gauges.sketch(self._clock(), candidate.provider, model=candidate.model)

    def _breaker(self, world: World, candidate: Candidate) -> str:
        return str(world.health.describe_breaker(candidate.provider, self._clock())["state"])


def _speeds(sketch: Sketch, breaker: str) -> dict[str, Any]:
    return {
        "avgTtftMs": ratio(sketch.first_output_ms, sketch.answered),
        "avgTokensPerSecond": ratio(1000 * sketch.output_tokens, sketch.total_ms, 1),
        "avgE2ELatencyMs": sketch.mean_ms,
        "p95LatencyMs": sketch.percentile_ms(0.95),
        "latencyStdDev": sketch.spread_ms,
        "failureRate": ratio(sketch.failed, sketch.samples, 4),
        "circuitBreakerState": breaker,
        "samples": sketch.samples,
    }


def _spans(everyone: list[dict[str, Any]]) -> dict[str, tuple[Any, Any]]:
    """The least and the most of each figure that anyone has."""
    known = {name: [each[name] for each in everyone if each[name] is not None] for name in next(iter(everyone), ())}
    return {name: (min(values), max(values)) for name, values in known.items() if values}


def _speed_score(
    spans: Mapping[str, tuple[Any, Any]], weights: Mapping[str, float], own: dict[str, Any]
) -> dict[str, Any]:
    def against_best(name: str, *, lower_wins: bool = True) -> float | None:
        if own[name] is None:
            return None
        least, most = spans[name]
        return float((least + 1) / (own[name] + 1) if lower_wins else (own[name] + 1) / (most + 1))

    factors = {
        "ttft": against_best("avgTtftMs"),
        "tps": against_best("avgTokensPerSecond", lower_wins=False),
        "e2e": against_best("avgE2ELatencyMs"),
        "p95": against_best("p95LatencyMs"),
        "health": _HEALTH[own["circuitBreakerState"]],
        "reliability": None if own["failureRate"] is None else 1 - own["failureRate"],
        "stability": against_best("latencyStdDev"),
    }
    known = {name: value for name, value in factors.items() if value is not None}
    score = ratio(sum(weights[name] * value for name, value in known.items()), sum(weights[name] for name in known), 4)
    answered = own["avgE2ELatencyMs"] is not None
    return {
        "score": score if answered else None,
        "factors": {name: value and round(value, 4) for name, value in factors.items()},
        "reason": f"{own['avgE2ELatencyMs']} ms on average over {own['samples']} calls"
        if answered
        else "no answer measured yet",
    }
