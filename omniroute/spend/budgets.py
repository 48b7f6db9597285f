"""Which budgets bind a caller now, and the actor that owns the guards among them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from attrs import Factory, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import OWNER, Caller
from omniroute.access.settings import Settings
from omniroute.base.clock import MINUTE_MS, Clock
from omniroute.base.keeper import Keeper, without
from omniroute.base.money import to_nano_usd
from omniroute.base.periods import SPANS, window

Action = Literal["degrade", "block", "alert"]
Tier = Literal["cheap", "free"]
EVERYONE = "*"
_in_nano_usd = lru_cache(maxsize=len(SPANS))(to_nano_usd)


class Budget(NamedTuple):
    name: str
    """A span, `guard` or `request`."""
    holder: str
    """Whose spend counts: a caller's, `EVERYONE`'s or one request's."""
    nano_usd: int
    since_ms: int
    resets_ms: int | None = None
    action: Action = "block"
    tier: Tier = "cheap"
    before: tuple[int, int] | None = None
    """What was spent, and unconfirmed, before a guard. Unlike its time, no clock and no expiry can move this."""

    @property
    def title(self) -> str:
        whose = "the daemon's" if self.holder == EVERYONE else "the" if self.name == "request" else "the key's"
        return f"{whose} budget guard" if self.name == "guard" else f"{whose} {self.name} budget"


@frozen
class Guards:
    by_caller: Mapping[str, Budget] = Factory(dict)


@event("guards", "set")
@frozen
class GuardSet:
    caller_id: str
    guard: Budget | None
    by: str


EVENTS = (GuardSet,)


def _fold(guards: Guards, changed: GuardSet) -> Guards:
    others = without(guards.by_caller, changed.caller_id)
    return Guards({**others, changed.caller_id: changed.guard} if changed.guard else others)


def guard_holder(caller: Caller) -> str:
    return EVERYONE if caller.is_owner else caller.id


class Budgets(Keeper[Guards]):
    """A guard is one more budget beside the owner's, so it can never lift one of those."""

    def __init__(self, log: EventLog, settings: Settings, clock: Clock) -> None:
        super().__init__(log, Fold("guards", Guards(), _fold), sync=True)
        self._settings = settings
        self._clock = clock
        self._latest: tuple[object, list[Budget]] = None, []

    def of(self, caller: Caller) -> list[Budget]:
        """A request asks several times, so the latest answer is kept for as long as it holds."""
        known = caller, self._settings.state, self.state, self._clock() // MINUTE_MS
        if known != self._latest[0]:
            self._latest = known, self._binding(caller)
        return self._latest[1]

    def _binding(self, caller: Caller) -> list[Budget]:
        values, guards = self._settings.state, self.state.by_caller
        limits = [(caller.id, span, limit) for span, limit in caller.budgets]
        for span, usd in zip(
            SPANS, (values.daily_budget_usd, values.weekly_budget_usd, values.monthly_budget_usd), strict=True
        ):
            if usd is not None:
                limits.append((EVERYONE, span, _in_nano_usd(usd)))
        found = [
            Budget(span, holder, limit, *window(span, values.time_zone, self._clock()))
            for holder, span, limit in limits
        ]
        return found + [guards[each] for each in dict.fromkeys((caller.id, OWNER.id)) if each in guards]

    async def set_guard(
        self, caller: Caller, usd: float, action: Action, tier: Tier, before: tuple[int, int]
    ) -> Budget:
        holder = guard_holder(caller)
        guard = Budget("guard", holder, to_nano_usd(usd), self._clock(), None, action, tier, before)
        await self.change(lambda guards: [GuardSet(caller.id, guard, caller.id)])
        return guard

    async def clear_guard(self, caller_id: str, by: Caller) -> None:
        await self.change(lambda guards: [GuardSet(caller_id, None, by.id)] if caller_id in guards.by_caller else [])
