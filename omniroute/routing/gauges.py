"""What a decision may read beside the log's states: the catalog, the meters, and where recent requests went."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from attrs import Factory, define

from omniroute.base.clock import MINUTE_MS
from omniroute.base.lru import SizedLru
from omniroute.base.turns import in_turns
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.roster import Roster
from omniroute.routing.book import Combo, ComboBook
from omniroute.routing.contest import Facts, Reading
from omniroute.routing.decision import Route
from omniroute.routing.meters import GENERATION_MS, Meter, Sketch
from omniroute.routing.plan import AUTO_MODELS, Candidate, Plan, seat_of
from omniroute.spend.prices import PriceList

MAX_METERS = 10_000
MAX_TALLIES = 2000
MAX_CONVERSATIONS = 10_000
PINNED_FOR_MS = 30 * MINUTE_MS
"""After so long a pause the provider's prompt cache is probably gone."""
_ABILITIES = ("context_tokens", "vision", "tools")
_PRICES = {"input_price": "input", "price": "blended"}
READ_AT_ONCE = 200
_UNMEASURED = Meter()


@define
class _Tally:
    turn: int = 0
    last_good: str | None = None
    uses: Counter[str] = Factory(Counter)


class Gauges:
    """Editing a combo starts its tally afresh, and frees its conversations."""

    def __init__(self, catalog: ModelCatalog, prices: PriceList) -> None:
        self.catalog = catalog
        self.prices = prices
        self._meters: dict[str, Meter] = {}
        self._by_provider: dict[str, dict[str, Meter]] = {}
        self._generation = 0
        self._tallies = SizedLru[tuple[str, int], _Tally](max_entries=MAX_TALLIES)
        self._pins = SizedLru[tuple[str, int, int], tuple[str, int]](max_entries=MAX_CONVERSATIONS)

    def read(self, facts: Facts, now_ms: int, name: Reading, plan: Plan) -> Any:
        if name in _ABILITIES or name in _PRICES:
            if plan.memo.get(name, (None,))[0] != (stamp := self._stamp(name, now_ms)):
                listed = [self._listed(name, plan.roster, each, now_ms) for each in plan.candidates]
                plan.memo[name] = stamp, _known(listed)
            return plan.memo[name][1]
        assert plan.combo is not None
        if name == "pinned":
            seat, until_ms = self._pins.get(_pin(plan.combo, facts.traits.conversation)) or (None, 0)
            return seat if now_ms < until_ms else None
        if name in ("turn", "last_good"):
            return getattr(self._tally(plan.combo), name)
        if name == "uses":
            return _known(list(map(self._tally(plan.combo).uses.get, plan.seats)))
        self._age_to(now_ms)
        find = self._meters.get
        if name == "in_flight":
            return _known([find(seat, _UNMEASURED).in_flight or None for seat in plan.seats])
        if name == "quota":
            quotas = [find(seat, _UNMEASURED).quota(now_ms) for seat in plan.seats]
            return _known([quota and (quota.left, quota.until_ms if quota.resets else None) for quota in quotas])
        return _known([find(seat, _UNMEASURED).figures[name] for seat in plan.seats])

    async def read_ahead(self, plan: Plan, now_ms: int) -> None:
        """Looks a large plan's facts and prices up in turns, so that `read` does not hold the loop for them."""
        for name in (*_ABILITIES, *_PRICES) if len(plan.candidates) > READ_AT_ONCE else ():
            if plan.memo.get(name, (None,))[0] != (stamp := self._stamp(name, now_ms)):
                listed = await in_turns(partial(self._listed, name, plan.roster, now_ms=now_ms), plan.candidates)
                plan.memo[name] = stamp, _known(listed)

    def _stamp(self, name: str, now_ms: int) -> object:
        return self.catalog.revision, now_ms // MINUTE_MS * (name in _PRICES)  # Some prices follow the hour.

    def note_route(self, combo: Combo | None, route: Route) -> None:
        """At once, so that the next request of a burst sees it."""
        if combo and (first := next((each for each in route.candidates if not each.skipped), None)):
            tally = self._tally(combo)
            tally.turn += route.lead != "conversation"
            tally.uses[first.seat] += 1

    def note_answer(self, combo: Combo | None, seat: str, conversation: int, now_ms: int, *, counted: bool) -> None:
        if combo:
            tally = self._tally(combo)
            tally.last_good = seat
            tally.uses[seat] += not counted
            self._pins.put(_pin(combo, conversation), (seat, now_ms + PINNED_FOR_MS))

    def recall(self, row: Mapping[str, Any], book: ComboBook) -> None:
        """Takes in a row of the attempts table, from before a restart."""
        seat = self.observe(row)
        name = row["combo"]
        combo = Combo(name, name, "auto", ()) if name in AUTO_MODELS else book.by_name.get(name)
        if row["served"] and combo and combo.updated_ms <= row["start_ms"]:
            self._tally(combo).turn += not row["continues"]
            self.note_answer(combo, seat, row["conversation"], row["start_ms"], counted=False)

    def observe(self, row: Mapping[str, Any]) -> str:
        seat = seat_of(row["provider"], row["key_name"], row["model"])
        if row["attempts"]:
            times = row["answered_ms"], row["first_output_ms"]
            self.meter(seat).observe(row["start_ms"], row["outcome"], row["status"], *times, row["completion_tokens"])
        return seat

    def meter(self, seat: str) -> Meter:
        """Callers make up model names, so the one used longest ago gives way."""
        known = self._meters.pop(seat, None)
        meter = self._meters[seat] = known or Meter()
        if known is None:
            self._by_provider.setdefault(seat.partition(":")[0], {})[seat] = meter
        if len(self._meters) > MAX_METERS:
            del self._meters[oldest := next(iter(self._meters))]
            del self._by_provider[provider := oldest.partition(":")[0]][oldest]
            if not self._by_provider[provider]:
                del self._by_provider[provider]
        return meter

    def meters(self, now_ms: int, provider: str, key: str | None = None, model: str | None = None) -> dict[str, Meter]:
        self._age_to(now_ms)
        start = f"{provider}:{f'{key}/' if key else ''}"
        return {
            seat: meter
            for seat, meter in self._by_provider.get(provider, {}).items()
            if seat.startswith(start) and model in (None, seat.partition("/")[2])
        }

    def sketch(self, now_ms: int, provider: str, key: str | None = None, model: str | None = None) -> Sketch:
        return Sketch.sum_of(meter.sketch() for meter in self.meters(now_ms, provider, key, model).values())

    def _age_to(self, now_ms: int) -> None:
        if now_ms // GENERATION_MS > self._generation:
            self._generation = now_ms // GENERATION_MS
            for meter in self._meters.values():
                meter.age_to(now_ms)

    def _tally(self, combo: Combo) -> _Tally:
        if (tally := self._tallies.get((combo.id, combo.updated_ms))) is None:
            self._tallies.put((combo.id, combo.updated_ms), tally := _Tally())
        return tally

    def _listed(self, name: str, roster: Roster, candidate: Candidate, now_ms: int) -> Any:
        if (provider := roster.get(candidate.provider)) is None:
            return None
        if name in _ABILITIES:
            return self.catalog.ability(name, roster, provider, candidate.model)
        rates = self.prices.rates(roster, candidate.provider, candidate.model, at_ms=now_ms)
        return rates and getattr(rates, _PRICES[name])


def _pin(combo: Combo, conversation: int) -> tuple[str, int, int]:
    return combo.id, combo.updated_ms, conversation


def _known(values: list[Any]) -> list[Any] | None:
    return values if values.count(None) < len(values) else None
