"""Runs recorded traffic through another policy, and sets the result beside what happened."""

from collections import Counter
from functools import lru_cache, partial
from typing import Any

import trio
from attrs import Factory, define, evolve
from msgspec import Struct

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.base.clock import HOUR_MS, Clock, iso
from omniroute.base.errors import Refusal, invalid
from omniroute.base.money import to_usd
from omniroute.base.turns import in_turns
from omniroute.routing.book import ComboBook, missing_in
from omniroute.routing.combos import Combos, ComboSpec, StepSpec, check_nesting
from omniroute.routing.contest import Facts
from omniroute.routing.decision import World, decide
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import HEALTH, Health, HealthBoard
from omniroute.routing.meters import Sketch
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import Candidate, Planner, seat_of
from omniroute.routing.router import Router
from omniroute.spend.attempts import Traits
from omniroute.spend.prices import Rates
from omniroute.spend.reports import ratio
from omniroute.spend.usage import UsageBook, grouped
from omniroute.wire.reply import Usage

Row = dict[str, Any]
REQUESTS_PER_TURN = 8
"""Then live traffic gets the event loop."""
ASSUMPTIONS = (
    "Every model would have read and written as many tokens as the one that answered.",
    "Requests that got no answer, got it from the response cache or have expired are left out.",
    "Combos and prices are today's. A request that stays where it was keeps its recorded cost and latency.",
    "A request that moves keeps its cached tokens only if its conversation's last turn went to the same place.",
    "A moved request takes its new target's mean latency in this period, which is unknown if that had no traffic.",
    "Breakers and rests are as recorded. A target that failed a request fails it again; any other answers.",
    "A strategy that draws at random draws afresh, so it moves requests even if nothing is changed.",
    "A request counts for the combo that it named, under the name that it had then.",
    "Budgets, limits on keys, roles, quotas and load play no part.",
)
_COLUMNS = (
    *("request_id", "combo", "provider", "model", "key_name", "outcome", "status", "served", "attempts", "failed"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "written_tokens", "written_1h_tokens", "nano_usd"),
    *("unpriced", "request_ms", "answered_ms", "first_output_ms", *Traits._fields),
)


class Policy(Struct):
    since: str = "7d"
    combo: str | None = None
    strategy: str | None = None
    models: list[str | StepSpec] | None = None
    config: dict[str, Any] | None = None


@define
class _Side:
    requests: Counter[str] = Factory(Counter)
    nano_usd: Counter[str] = Factory(Counter)
    unpriced: Counter[str] = Factory(Counter)
    latencies: Sketch = Factory(Sketch)

    def add(self, target: str, nano_usd: int | None, latency_ms: int | None) -> None:
        self.requests[target] += 1
        self.nano_usd[target] += nano_usd or 0
        self.unpriced[target] += nano_usd is None
        if latency_ms is not None:
            self.latencies.add_answer(latency_ms)

    def describe(self) -> dict[str, Any]:
        total, unpriced = self.requests.total(), self.unpriced.total()
        return {
            "cost": None if 0 < total == unpriced else to_usd(self.nano_usd.total()),
            "unpricedRequests": unpriced,
            "meanLatencyMs": self.latencies.mean_ms,
            "p95LatencyMs": self.latencies.percentile_ms(0.95),
            "untimedRequests": total - self.latencies.answered,
            "mix": [
                {
                    "model": target,
                    "requests": count,
                    "share": ratio(count, total, 4),
                    "cost": None if self.unpriced[target] == count else to_usd(self.nano_usd[target]),
                }
                for target, count in self.requests.most_common()
            ],
        }


class _Run:
    def __init__(self, planner: Planner, gauges: Gauges, health: HealthBoard, mean_ms: dict[str, Any]) -> None:
        self.health = health
        self.actual, self.replayed = _Side(), _Side()
        self.counts = Counter[str](moved=0, unroutable=0)
        self._planner = planner
        self._gauges = Gauges(gauges.catalog, gauges.prices)
        self._mean_ms = mean_ms
        self._earlier: dict[str, list[Row]] = {}
        self._last_seats = dict[int, str]()
        self._rates = lru_cache(maxsize=4096)(self._find_rates)

    def take(self, row: Row) -> None:
        if row["served"] and row["attempts"]:
            self._replay(row, self._earlier.pop(row["request_id"], []))
        elif row["attempts"]:
            self._earlier.setdefault(row["request_id"], []).append(row)
        elif row["served"] or not row["provider"]:
            self._earlier.pop(row["request_id"], None)
        self._gauges.observe(row)

    def _replay(self, row: Row, earlier: list[Row]) -> None:
        at_ms, traits = row["start_ms"], Traits(*[row[name] for name in Traits._fields])
        facts = Facts(row["combo"], None, row["prompt_tokens"], traits)
        seed = row["position"] * 2654435761 % 2**32
        try:
            route, plan, _ = decide(
                World(self._planner, self.health), facts, at_ms, seed, partial(self._gauges.read, facts, at_ms)
            )
        except Refusal:
            self.counts["unroutable"] += 1
            return
        failed, seat = {_seat(each) for each in earlier if each["failed"]}, _seat(row)
        # The health is that at the request's end, so it may hold a rest that came too late to stop this answer.
        chosen = next(
            (each for each in route.candidates if (each.seat == seat or not each.skipped) and each.seat not in failed),
            None,
        )
        if chosen is None:
            self.counts["unroutable"] += 1
            return
        self._gauges.note_route(plan.combo, route)
        self._gauges.note_answer(plan.combo, chosen.seat, traits.conversation, at_ms, counted=True)
        self.actual.add(f"{row['provider']}/{row['model']}", _cost([*earlier, row]), row["request_ms"])
        passed = {each.seat for each in route.candidates[: route.candidates.index(chosen)]}
        wasted = [each for each in earlier if _seat(each) in passed]
        last_seat, self._last_seats[traits.conversation] = self._last_seats.get(traits.conversation), chosen.seat
        if chosen.seat == seat and (last_seat in (None, seat) or not row["cached_tokens"]):
            self.replayed.add(
                chosen.target,
                _cost([*wasted, row]),
                row["request_ms" if len(wasted) == len(earlier) else "answered_ms"],
            )
            return
        self.counts["moved"] += chosen.seat != seat
        rates = self._rates(chosen, at_ms // HOUR_MS, row["prompt_tokens"] // 1000, traits.embeddings)
        usage = _usage(row, warm=last_seat == chosen.seat)
        nano_usd = rates.nano_usd(usage) + (_cost(wasted) or 0) if rates else None
        self.replayed.add(chosen.target, nano_usd, self._mean_ms.get(chosen.target))

    def _find_rates(self, to: Candidate, hour: int, thousands: int, input_only: bool) -> Rates | None:
        return self._gauges.prices.rates(
            self._planner.roster,
            to.provider,
            to.model,
            at_ms=hour * HOUR_MS,
            prompt_tokens=thousands * 1000 + 1,
            input_only=input_only,
        )


def _seat(row: Row) -> str:
    return seat_of(row["provider"], row["key_name"], row["model"])


def _cost(rows: list[Row]) -> int | None:
    return None if any(row["unpriced"] for row in rows) else sum(row["nano_usd"] for row in rows)


def _usage(row: Row, *, warm: bool) -> Usage:
    """On a cold target, what was read from a cache is paid for again, and written to its cache if the rest was."""
    read, written = row["cached_tokens"], row["written_tokens"]
    if not warm:
        read, written = 0, written + read * bool(written)
    return Usage(
        row["prompt_tokens"] - read - written, row["completion_tokens"], read, written, 0, row["written_1h_tokens"]
    )


class Replayer:
    def __init__(
        self, log: EventLog, usage: UsageBook, router: Router, combos: Combos, health: Health, clock: Clock
    ) -> None:
        self._log = log
        self._usage = usage
        self._router = router
        self._combos = combos
        self._health = health
        self._clock = clock
        self._one_at_a_time = trio.Lock()

    async def replay(self, policy: Policy, since_ms: int, caller: Caller) -> dict[str, Any]:
        async with self._one_at_a_time:
            planner, names = await self._under(policy)
            until_ms, start = self._clock(), await self._log.position_at(since_ms - 1)
            totals = grouped(await self._usage.totals(since_ms, caller, by=("provider", "model")), "provider", "model")
            mean_ms = {target: ratio(own["answered_ms"], own["answered"]) for target, own in totals.items()}
            run = _Run(planner, self._router.gauges, await self._health.state_at(start), mean_ms)
            async for page in self._usage.attempts(since_ms, until_ms, _COLUMNS):
                upto = max(start, page[-1]["position"])
                changes = [
                    record async for own in self._log.pages(stream="health", after=start, upto=upto) for record in own
                ][::-1]
                start = upto
                for number, row in enumerate(page):
                    while changes and changes[-1].position < row["position"]:
                        run.health = HEALTH.step(run.health, changes.pop().event)
                    if row["combo"] in names:
                        run.take(row)
                    if number % REQUESTS_PER_TURN == 0:
                        await trio.lowlevel.checkpoint()
        return {
            "since": iso(since_ms),
            "combos": names,
            "requests": run.actual.requests.total(),
            "movedRequests": run.counts["moved"],
            "unroutableRequests": run.counts["unroutable"],
            "actual": run.actual.describe(),
            "replayed": run.replayed.describe(),
            "assumptions": ASSUMPTIONS,
        }

    async def _under(self, policy: Policy) -> tuple[Planner, list[str]]:
        (planner, _), change = (
            await self._router.world(),
            ComboSpec(None, policy.models, policy.strategy, None, policy.config),
        )
        book = planner.book
        if policy.models and not policy.combo and len(book.by_name) > 1:
            raise invalid("combo", "is needed with other targets")
        wanted = [book.require(policy.combo)] if policy.combo else list(book.by_name.values())
        if unused := change.unused():
            raise invalid("config", f"{', '.join(unused)} is not an option")
        changed = await in_turns(lambda combo: evolve(self._combos.changed(combo, change, book), active=True), wanted)
        if not (changed := [combo for combo in changed if combo.strategy not in ENSEMBLES]):
            raise invalid(None, "There is no combo to replay. Fusion and pipeline make other calls, so they cannot be.")
        if policy.models and (missing := missing_in(changed[0], planner.roster)):
            raise invalid("models", f"{', '.join(missing)} is not set up")
        book = ComboBook({**book.by_name, **{combo.name: combo for combo in changed}})
        check_nesting(book.by_name)
        return Planner(book, planner.roster), [combo.name for combo in changed]
