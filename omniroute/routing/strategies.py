"""Each strategy is a pure function that orders the available candidates. All after the first are its fallbacks."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from math import inf, log10
from random import Random
from typing import TYPE_CHECKING, Literal, NamedTuple

from omniroute.base.clock import DAY_MS, HOUR_MS, MINUTE_MS
from omniroute.routing.contest import Contest, Order, highest_first, led_by, lowest_first
from omniroute.routing.scoring import by_score

SHORT_WINDOW_MS, LONG_WINDOW_MS = 5 * HOUR_MS, 7 * DAY_MS
_MIXER = 0x9E3779B97F4A7C15


def listed(contest: Contest) -> Order:
    return list(range(contest.size))


def weighted(contest: Contest) -> Order:
    """A nested combo is drawn as one."""
    voices = [candidate.voice for candidate in contest.of_entrants(contest.candidates)]
    steps, available, turns = (
        contest.combo.steps,
        list(dict.fromkeys(voices)),
        contest.combo.config.sticky_weighted_limit,
    )
    chance = contest.chance if turns == 1 else contest.chance_for_round(turns)
    drawn = available[_draw([steps[voice].weight for voice in available], chance)]
    return highest_first([inf if voice == drawn else steps[voice].weight for voice in voices])


def round_robin(contest: Contest) -> Order:
    start = contest.turn() // contest.combo.config.sticky_round_robin_limit % contest.size
    return [*range(start, contest.size), *range(start)]


def at_random(contest: Contest) -> Order:
    return _shuffled(contest.size, contest.chance)


def strict_random(contest: Contest) -> Order:
    deck = _shuffled(contest.size, contest.chance_for_round(contest.size))
    return led_by(deck[contest.turn() % contest.size], at_random(contest))


def two_choices(contest: Contest) -> Order:
    order, successes, means = at_random(contest), contest.column("success"), contest.column("mean_ms")

    def merit(entrant: int) -> float:
        success, mean_ms, probing = (
            successes[entrant],
            means[entrant],
            contest.candidates[contest.entrants[entrant]].probe,
        )
        return float(
            (0.5 if success is None else success)
            + (0.25 if mean_ms is None else 1 / log10(mean_ms + 10))
            - 0.25 * probing
        )

    return [*sorted(order[:2], key=merit, reverse=True), *order[2:]]


def least_used(contest: Contest) -> Order:
    return lowest_first([uses or 0 for uses in contest.column("uses")])


def cheapest(contest: Contest) -> Order:
    pairs = zip(contest.column("input_price"), contest.column("price"), strict=True)
    return lowest_first([(inf, inf) if pair[0] is None else pair for pair in pairs])


def widest(contest: Contest) -> Order:
    return highest_first([tokens or 0 for tokens in contest.column("context_tokens")])


def last_good(contest: Contest, otherwise: Callable[[Contest], Order] = listed) -> Order:
    seats, seat = contest.of_entrants(contest.plan.seats), contest.read("last_good", contest.plan)
    return led_by(seats.index(seat), otherwise(contest)) if seat in seats else otherwise(contest)


def headroom(contest: Contest) -> Order:
    return highest_first(_shares_left(contest))


def soonest_reset(contest: Contest) -> Order:
    resets = [quota[1] if quota and quota[0] and quota[1] else inf for quota in contest.column("quota")]
    tie_ms = min(resets) + MINUTE_MS
    return lowest_first([max(reset_ms, tie_ms) for reset_ms in resets])


def reset_aware(contest: Contest) -> Order:
    """Prefers what has much left, and what will soon be refilled anyway."""

    def merit(left: float, reset_ms: int | None) -> float:
        if not left:
            return -inf
        wait_ms = SHORT_WINDOW_MS / 2 if reset_ms is None else reset_ms - contest.now_ms
        if wait_ms > SHORT_WINDOW_MS:
            return 0.35 * 0.5 + 0.65 * (0.25 * left + 0.75 * max(0, 1 - wait_ms / LONG_WINDOW_MS) * (1 - left))
        score = 0.65 * 0.5 + 0.35 * (0.45 * left + 0.55 * (1 - wait_ms / SHORT_WINDOW_MS) * (1 - left))
        return score if left >= 0.1 else score * max(0.05, left / 0.1)

    merits = [merit(*quota) if quota else 0.5 for quota in contest.column("quota")]
    tie = max(merits) - 0.05
    return highest_first([min(each, tie) for each in merits])


def quota_weighted(contest: Contest) -> Order:
    shares = [
        left / (1 + (load or 0)) for left, load in zip(_shares_left(contest), contest.column("in_flight"), strict=True)
    ]
    return led_by(_draw(shares, contest.chance), highest_first(shares))


def by_prefix(contest: Contest) -> Order:
    """Rendezvous hashing: a prefix keeps its target when others come and go."""
    prefix = contest.facts.traits.prefix
    mixed = [(seat ^ prefix) * _MIXER % 2**64 for seat in contest.of_entrants(contest.plan.seat_hashes)]
    return highest_first([(each ^ each >> 32) * _MIXER % 2**64 for each in mixed])


def relay(contest: Contest) -> Order:
    return lowest_first(due_for_handoff(contest))


def due_for_handoff(contest: Contest) -> list[bool]:
    return [round(1 - left, 9) >= contest.combo.config.handoff_threshold for left in _shares_left(contest)]


def auto(contest: Contest) -> Order:
    match contest.combo.config.auto_rule:
        case "cost" | "eco":
            return lowest_first([inf if price is None else price for price in contest.column("price")])
        case "latency" | "fast":  # What is not measured yet goes first, and so gets measured.
            pairs = zip(contest.column("p95_ms"), contest.column("success"), strict=True)
            return lowest_first(
                [
                    0 if success is None else inf if p95_ms is None else p95_ms + 1000 * (1 - success)
                    for p95_ms, success in pairs
                ]
            )
        case "lkgp":
            return last_good(contest, by_score)
    return by_score(contest)


def _shares_left(contest: Contest) -> list[float]:
    return [quota[0] if quota else 1.0 for quota in contest.column("quota")]


def _shuffled(size: int, chance: Random) -> Order:
    return lowest_first([chance.random() for _ in range(size)])


def _draw(weights: Sequence[float], chance: Random) -> int:
    edges = list(accumulate(weights if any(weights) else [1] * len(weights)))
    return min(bisect_right(edges, chance.random() * edges[-1]), len(edges) - 1)


class Rule(NamedTuple):
    order: Callable[[Contest], Order]
    why_first: str
    """For an explanation."""
    by_member: bool = False
    """Each member has one turn however many keys it has. Its other keys follow its first."""


IN_ORDER = Rule(listed, "first in order that was available")
STRATEGIES: Mapping[str, Rule] = {
    "priority": IN_ORDER,
    "fill-first": IN_ORDER,
    "weighted": Rule(weighted, "drawn by weight"),
    "round-robin": Rule(round_robin, "its turn had come", by_member=True),
    "random": Rule(at_random, "drawn at random", by_member=True),
    "strict-random": Rule(strict_random, "next in the shuffled deck", by_member=True),
    "p2c": Rule(two_choices, "the better of two drawn at random"),
    "least-used": Rule(least_used, "the least used"),
    "cost-optimized": Rule(cheapest, "the lowest input price"),
    "context-optimized": Rule(widest, "the largest context window"),
    "lkgp": Rule(last_good, "the last to answer, or else first in order"),
    "headroom": Rule(headroom, "the most quota left"),
    "reset-window": Rule(soonest_reset, "the soonest quota reset"),
    "reset-aware": Rule(reset_aware, "the best mix of quota left and time to its reset"),
    "quota-weighted": Rule(quota_weighted, "drawn by quota left"),
    "cache-optimized": Rule(by_prefix, "the prompt's prefix maps to it"),
    "context-relay": Rule(relay, "first in order with quota to spare"),
    "fusion": Rule(listed, "a voice of the panel"),
    "pipeline": Rule(listed, "a stage of the pipeline"),
    "auto": Rule(auto, "ranked first by the auto rule"),
}
if TYPE_CHECKING:
    Strategy = str
else:  # Validation, tools' schemas and the dashboard's menus all read this.
    Strategy = Literal[tuple(STRATEGIES)]
