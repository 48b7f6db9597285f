"""Circuit breakers, one a provider, and rests, one a key and model that were turned away.

There are no timers: the state holds moments, and whoever reads it brings the time.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, assert_never

import trio
from attrs import Factory, evolve, frozen

from actors import ActorCrashed
from eventlog import EventLog, Fold, StorageError, event
from omniroute.access.settings import Settings
from omniroute.base.clock import DAY_MS, MINUTE_MS, Clock, iso
from omniroute.base.keeper import Decide, Keeper, without
from omniroute.routing.profiles import PROFILES, Resilience

MAX_RESTS = 2000
PROBE_RESTS_EVERY_MS = 15 * MINUTE_MS

Verdict = Literal["answered", "refused", "rate_limited", "key_refused", "failed"]
"""`refused` is any other 4xx: the request did not suit the provider, which is alive."""
Standing = Literal["well", "probe", "resting", "key_refused", "breaker_open"]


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
    key_refused: bool


@frozen
class HealthBoard:
    breakers: Mapping[str, Breaker] = Factory(dict)
    rests: Mapping[str, Rest] = Factory(dict)
    """By seat: `provider:key/model`."""

    def standing(self, provider: str, seat: str, now_ms: int) -> tuple[Standing, int | None]:
        """Whether it may be called now, and if not, until when."""
        rest, breaker = self.rests.get(seat), self.breakers.get(provider)
        state = breaker.state(now_ms) if breaker else "CLOSED"
        if rest and now_ms < rest.next_try_ms:
            return "key_refused" if rest.key_refused else "resting", rest.until_ms
        if breaker and state == "OPEN":
            return "breaker_open", breaker.open_until_ms
        return "probe" if state == "HALF_OPEN" or (rest and now_ms < rest.until_ms) else "well", None

    def describe_breaker(self, provider: str, now_ms: int) -> dict[str, Any]:
        breaker = self.breakers.get(provider)
        return {
            "provider": provider,
            "state": breaker.state(now_ms) if breaker else "CLOSED",
            "failureCount": breaker.failures if breaker else 0,
            "lastFailure": iso(breaker.last_failure_ms) if breaker else None,
        }

    def describe_rests(self, now_ms: int) -> list[dict[str, Any]]:
        return [
            {
                "provider": (provider := seat.partition(":")[0]),
                "connectionId": seat.partition("/")[0],
                "model": f"{provider}/{seat.partition('/')[2]}",
                "until": iso(rest.until_ms),
                "cause": "key_refused" if rest.key_refused else "rate_limited",
            }
            for seat, rest in self.rests.items()
            if rest.until_ms > now_ms
        ]


@event("health", "breaker_changed")
@frozen
class BreakerChanged:
    provider: str
    breaker: Breaker | None


@event("health", "rest_changed")
@frozen
class RestChanged:
    seat: str
    rest: Rest | None


HealthEvent = BreakerChanged | RestChanged
EVENTS = HealthEvent.__args__


def _fold(board: HealthBoard, happened: HealthEvent) -> HealthBoard:
    match happened:
        case BreakerChanged(provider, breaker):
            breakers = {**board.breakers, provider: breaker} if breaker else without(board.breakers, provider)
            return evolve(board, breakers=breakers)
        case RestChanged(seat, rest):
            if rest is None:
                return evolve(board, rests=without(board.rests, seat))
            recent = [(name, old) for name, old in board.rests.items() if old.until_ms > rest.since_ms - DAY_MS]
            return evolve(board, rests=dict([*recent, (seat, rest)][-MAX_RESTS:]))
        case _:
            assert_never(happened)


HEALTH = Fold("health", HealthBoard(), _fold)


class Finding(NamedTuple):
    provider: str
    seat: str
    verdict: Verdict
    began_ms: int
    hint_ms: int | None


def judge(board: HealthBoard, found: Finding, now_ms: int, profile: Resilience) -> list[HealthEvent]:
    provider, seat, verdict, began_ms, hint_ms = found
    breaker, rest = board.breakers.get(provider), board.rests.get(seat)
    if verdict == "failed":
        failures = breaker.failures + 1 if breaker else 1
        open_until_ms = now_ms + profile.open_for_ms if failures >= profile.failures_to_open else None
        return [BreakerChanged(provider, Breaker(failures, now_ms, open_until_ms))]
    events: list[HealthEvent] = [BreakerChanged(provider, None)] if breaker else []
    # An attempt that was already under way when the rest began says nothing new about it.
    concurrent = rest is not None and began_ms <= rest.since_ms
    if verdict == "answered" and rest and not concurrent:
        events.append(RestChanged(seat, None))
    if verdict in ("rate_limited", "key_refused"):
        level = 0 if rest is None else rest.level + (not concurrent)
        backoff_ms = profile.first_rest_ms * 2 ** min(level, profile.doublings)
        wait_ms = hint_ms if hint_ms is not None and profile.trusts_short_hints else max(backoff_ms, hint_ms or 0)
        if rest is None or not concurrent or now_ms + wait_ms > rest.until_ms:
            next_try_ms = now_ms + min(wait_ms, PROBE_RESTS_EVERY_MS)
            events.append(
                RestChanged(seat, Rest(now_ms, now_ms + wait_ms, next_try_ms, level, verdict == "key_refused"))
            )
    return events


class Health(Keeper[HealthBoard]):
    def __init__(self, log: EventLog, settings: Settings, clock: Clock) -> None:
        super().__init__(log, HEALTH, sync=False)
        self._settings = settings
        self._clock = clock

    @property
    def profile(self) -> Resilience:
        return PROFILES[self._settings.state.resilience_profile]

    async def record(self, found: Finding) -> None:
        def decide(board: HealthBoard) -> list[HealthEvent]:
            return judge(board, found, self._clock(), self.profile)

        if decide(self.state):  # Nearly every answer changes nothing, and needs no message.
            with trio.CancelScope(shield=True):
                await self._change_if_able(decide)

    async def begin_probe(self, provider: str, seat: str) -> None:
        """Keep other requests away while one finds out whether the target is back."""

        def decide(board: HealthBoard) -> list[HealthEvent]:
            now_ms = self._clock()
            events: list[HealthEvent] = []
            if (breaker := board.breakers.get(provider)) and breaker.state(now_ms) == "HALF_OPEN":
                events.append(
                    BreakerChanged(provider, evolve(breaker, open_until_ms=now_ms + self.profile.open_for_ms))
                )
            if (rest := board.rests.get(seat)) and rest.next_try_ms <= now_ms < rest.until_ms:
                events.append(
                    RestChanged(seat, evolve(rest, next_try_ms=min(rest.until_ms, now_ms + PROBE_RESTS_EVERY_MS)))
                )
            return events

        await self._change_if_able(decide)

    async def _change_if_able(self, decide: Decide[HealthBoard]) -> None:
        """Nobody asked for this change, so losing it must cost no request its answer or its fallback."""
        with suppress(StorageError, ActorCrashed, trio.TooSlowError):
            await self.change(decide)

    async def reset(self, provider: str, key: str | None = None) -> None:
        """With a key, only its rests end."""

        def decide(board: HealthBoard) -> list[HealthEvent]:
            rests = [
                RestChanged(seat, None)
                for seat in board.rests
                if seat.startswith(f"{provider}:{f'{key}/' if key else ''}")
            ]
            return [*rests, BreakerChanged(provider, None)] if provider in board.breakers and not key else [*rests]

        await self.change(decide)
