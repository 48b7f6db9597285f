"""The `auto` strategy's score: a weighted sum of what we measure, or the owner has declared."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from omniroute.routing.contest import Contest, Factor, Order, Pack, Scores, highest_first, led_by

Values = list[float | None]
WELL_MEASURED = 10
"""Calls. Exploring a target with so many teaches nothing."""

# In the order of `Factor`: quota, health, cost, latency, task fit, stability, load and reliability.
_PACKS: Mapping[Pack | str, tuple[float, ...]] = {
    "default": (0.1429, 0.1605, 0.1429, 0.1143, 0.0762, 0.0476, 0.0476, 0),
    "ship-fast": (0.1133, 0.2667, 0.0276, 0.3048, 0.0952, 0, 0.0476, 0.03),
    "cost-saver": (0.1133, 0.1810, 0.3324, 0.0476, 0.0952, 0.0476, 0.0476, 0.03),
    "quality-first": (0.0752, 0.1714, 0.0276, 0.0476, 0.3524, 0.1429, 0.0476, 0.03),
    "offline-friendly": (0.3324, 0.2667, 0.0752, 0.0476, 0, 0.0952, 0.0476, 0.03),
    "reliability-first": (0.1133, 0.3524, 0.0181, 0.0476, 0.0952, 0.1905, 0.0476, 0.04),
    "sla": (0, 0.15, 0.10, 0.35, 0, 0.05, 0, 0.35),
}
PACKS = {name: dict(zip(get_args(Factor), weights, strict=True)) for name, weights in _PACKS.items()}
IF_UNKNOWN: Mapping[Factor, float] = {"quota": 1, "costInv": 0, "latencyInv": 0.5, "stability": 0.5, "reliability": 1}


def _inverse(amounts: list[Any], floor: float = 0) -> Values:
    """Differences far below `floor` are noise, and hardly count."""
    most = max([floor, *(amount for amount in amounts if amount)]) or 1
    return [None if amount is None else 1 - amount / most for amount in amounts]


def _task_fit(contest: Contest) -> Values:
    task = contest.facts.role or ("coding" if contest.combo.id == "auto/coding" else None)
    fits: Values = [float(task in tasks) for tasks in contest.of_entrants(contest.plan.good_at)] if task else []
    return fits if any(fits) else [None] * contest.size


_FACTORS: Mapping[Factor, Callable[[Contest], Values]] = {
    "quota": lambda contest: [quota and quota[0] for quota in contest.column("quota")],
    "health": lambda contest: [0.5 if each.probe else 1 for each in contest.of_entrants(contest.candidates)],
    "costInv": lambda contest: _inverse(contest.column("price")),
    "latencyInv": lambda contest: _inverse(contest.column("p95_ms"), 100),
    "taskFit": _task_fit,
    "stability": lambda contest: _inverse(contest.column("spread_ms"), 100),
    "connectionDensity": lambda contest: _inverse([load or 0 for load in contest.column("in_flight")]),
    "reliability": lambda contest: contest.column("success"),
}


def by_score(contest: Contest) -> Order:
    config, totals = contest.combo.config, [0.0] * contest.size
    pack = contest.facts.pack or config.mode_pack or config.auto.mode_pack
    usual = PACKS["sla" if config.auto_rule.startswith("sla") else "default"]
    wanted = PACKS[pack] if pack else config.auto.weights or usual
    measured = {name: _FACTORS[name](contest) for name, weight in wanted.items() if weight}
    values = {name: own for name, own in measured.items() if own.count(None) < len(own)}
    whole = sum(wanted[name] for name in values)
    weights = {name: wanted[name] / whole for name in values}
    for name, own in values.items():
        weight, unknown = weights[name], IF_UNKNOWN.get(name, 0)
        totals = [
            total + weight * (unknown if value is None else value) for total, value in zip(totals, own, strict=True)
        ]
    contest.scores = Scores(totals, weights, values)
    order = highest_first(totals)
    if (
        config.auto_rule == "rules"
        and pack != "cost-saver"
        and contest.seed % 10_000 < config.auto.exploration_rate * 10_000
    ):
        samples = contest.column("samples")
        if unmeasured := [entrant for entrant in order[1:] if (samples[entrant] or 0) < WELL_MEASURED]:
            contest.explored = True
            return led_by(unmeasured[int(contest.chance.random() * len(unmeasured))], order)
    return order
