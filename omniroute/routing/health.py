"""Circuit breakers, one a provider, and rests, one a rate-limited model.

There are no timers: the state holds moments, and whoever reads it brings the time.
"""

from collections.abc import Mapping
from typing import Any, Literal, assert_never

from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.base.clock import DAY_MS, MINUTE_MS, Clock, iso
from omniroute.base.keeper import Keeper, without

FAILURES_TO_OPEN = 5
OPEN_FOR_MS = 30_000
FIRST_REST_MS = 3_000
LONGEST_UNHINTED_REST_MS = 5 * MINUTE_MS
PROBE_RESTS_EVERY_MS = 15 * MINUTE_MS

Verdict = Literal["answered", "refused", "rate_limited", "failed"]
"""`refused` is any other 4xx: the request did not suit the provider, which is alive."""


@frozen
class Breaker:
    failures: int
    last_failure_ms: int
    open_until_ms: int | None

    def state(self, now_ms: int) -> str:
        if self.open_until_ms is None:
            return "CLOSED"
        return "OPEN" if now_ms < self.open_until_ms else "HALF_OPEN"


@frozen
class Rest:
    since_ms: int
    until_ms: int
    next_try_ms: int
    """Before `until_ms` for a long rest, since a quota may come back early."""
    level: int


@frozen
class HealthBoard:
    breakers: Mapping[str, Breaker] = Factory(dict)
    rests: Mapping[str, Rest] = Factory(dict)
    """By `provider/model`."""


@event("health", "breaker_changed")
@frozen
class BreakerChanged:
    provider: str
    breaker: Breaker | None


@event("health", "rest_changed")
@frozen
class RestChanged:
    target: str
    rest: Rest | None


HealthEvent = BreakerChanged | RestChanged
EVENTS = HealthEvent.__args__


def _fold(board: HealthBoard, happened: HealthEvent) -> HealthBoard:
    match happened:
        case BreakerChanged(provider, breaker):
            breakers = {**board.breakers, provider: breaker} if breaker else without(board.breakers, provider)
            return evolve(board, breakers=breakers)
        case RestChanged(target, rest):
            if rest is None:
                return evolve(board, rests=without(board.rests, target))
            recent = {name: old for name, old in board.rests.items() if old.until_ms > rest.since_ms - DAY_MS}
            return evolve(board, rests={**recent, target: rest})
        case _:
            assert_never(happened)


def judge(
    board: HealthBoard, provider: str, model: str, verdict: Verdict, *, began_ms: int, now_ms: int, hint_ms: int | None
) -> list[HealthEvent]:
    events: list[HealthEvent] = []
    breaker, target = board.breakers.get(provider), f"{provider}/{model}"
    if verdict == "failed":
        failures = breaker.failures + 1 if breaker else 1
        open_until_ms = now_ms + OPEN_FOR_MS if failures >= FAILURES_TO_OPEN else None
        return [BreakerChanged(provider, Breaker(failures, now_ms, open_until_ms))]
    if breaker:
        events.append(BreakerChanged(provider, None))
    rest = board.rests.get(target)
    # An attempt that was already under way when the rest began says nothing new about it.
    concurrent = rest is not None and began_ms <= rest.since_ms
    if verdict == "answered" and rest and not concurrent:
        events.append(RestChanged(target, None))
    if verdict == "rate_limited":
        level = 0 if rest is None else rest.level + (not concurrent)
        backoff_ms = min(FIRST_REST_MS * 2 ** min(level, 16), LONGEST_UNHINTED_REST_MS)
        until_ms = now_ms + (backoff_ms if hint_ms is None else hint_ms)
        if rest is None or not concurrent or until_ms > rest.until_ms:
            events.append(RestChanged(target, _rest(now_ms, until_ms, level, now_ms)))
    return events


def _rest(since_ms: int, until_ms: int, level: int, now_ms: int) -> Rest:
    return Rest(since_ms, until_ms, min(until_ms, now_ms + PROBE_RESTS_EVERY_MS), level)


class Health(Keeper[HealthBoard]):
    def __init__(self, log: EventLog, clock: Clock) -> None:
        super().__init__(log, Fold("health", HealthBoard(), _fold), sync=False)
        self._clock = clock

    async def record(self, provider: str, model: str, verdict: Verdict, *, began_ms: int, hint_ms: int | None) -> None:
        def decide(board: HealthBoard) -> list[HealthEvent]:
            return judge(board, provider, model, verdict, began_ms=began_ms, now_ms=self._clock(), hint_ms=hint_ms)

        if decide(self.state):  # Nearly every answer changes nothing, and needs no message.
            await self.change(decide)

    async def begin_probe(self, provider: str, model: str) -> None:
        """Keep other requests away while one finds out whether the target is back."""

        def decide(board: HealthBoard) -> list[HealthEvent]:
            now_ms, target = self._clock(), f"{provider}/{model}"
            events: list[HealthEvent] = []
            if (breaker := board.breakers.get(provider)) and breaker.state(now_ms) == "HALF_OPEN":
                events.append(BreakerChanged(provider, evolve(breaker, open_until_ms=now_ms + OPEN_FOR_MS)))
            if (rest := board.rests.get(target)) and rest.next_try_ms <= now_ms < rest.until_ms:
                events.append(RestChanged(target, _rest(rest.since_ms, rest.until_ms, rest.level, now_ms)))
            return events

        await self.change(decide)

    async def reset(self, provider: str) -> None:
        def decide(board: HealthBoard) -> list[HealthEvent]:
            rests = [RestChanged(target, None) for target in board.rests if target.partition("/")[0] == provider]
            return [*rests, BreakerChanged(provider, None)] if provider in board.breakers else [*rests]

        await self.change(decide)

    def describe_breaker(self, provider: str) -> dict[str, Any]:
        breaker = self.state.breakers.get(provider)
        return {
            "provider": provider,
            "state": breaker.state(self._clock()) if breaker else "CLOSED",
            "failureCount": breaker.failures if breaker else 0,
            "lastFailure": iso(breaker.last_failure_ms) if breaker else None,
        }

    def describe_rests(self) -> list[dict[str, Any]]:
        now_ms = self._clock()
        return [
            {"provider": target.partition("/")[0], "model": target, "until": iso(rest.until_ms)}
            for target, rest in self.state.rests.items()
            if rest.until_ms > now_ms
        ]
