"""Queues for the limits on how many calls run at once, and how often they start. None is set by default."""

from collections import deque
from contextlib import ExitStack
from weakref import WeakValueDictionary

import trio

from omniroute.providers.roster import Provider
from omniroute.routing.options import Config
from omniroute.routing.plan import Candidate
from omniroute.routing.profiles import Resilience


class Throttle:
    def __init__(self) -> None:
        self._running = WeakValueDictionary[tuple[str | None, ...], trio.CapacityLimiter]()
        self._starts: dict[tuple[str, str], deque[float]] = {}

    async def enter(
        self,
        held: ExitStack,
        candidate: Candidate,
        provider: Provider,
        combo: str | None,
        config: Config,
        profile: Resilience,
    ) -> bool:
        """Whether its turn came in time. Its places are given back with `held`."""
        deadline, account = trio.current_time() + config.queue_timeout_ms / 1000, (provider.name, candidate.key)
        per_key = min(filter(None, (provider.max_concurrent, profile.concurrent)), default=None)
        for name, most in (((combo, candidate.target, None), config.concurrency_per_model), (account, per_key)):
            if most and not await self._take_place(held, name, most, deadline):
                return False
        if profile.per_minute and profile.gap_ms:
            starts = self._starts.setdefault(account, deque())
            while len(starts) > profile.per_minute:
                starts.popleft()
            now = trio.current_time()
            at = max(
                now,
                starts[-1] + profile.gap_ms / 1000 if starts else now,
                starts[0] + 60 if len(starts) == profile.per_minute else now,
            )
            if at > max(deadline, now):
                return False
            starts.append(at)
            await trio.sleep_until(at)
        return True

    async def _take_place(self, held: ExitStack, name: tuple[str | None, ...], most: int, deadline: float) -> bool:
        limiter = self._running.setdefault(name, trio.CapacityLimiter(most))
        limiter.total_tokens = most
        try:
            limiter.acquire_on_behalf_of_nowait(held)
        except trio.WouldBlock:
            with trio.move_on_at(deadline) as waiting:
                await limiter.acquire_on_behalf_of(held)
            if waiting.cancelled_caught:
                return False
        held.callback(limiter.release_on_behalf_of, held)
        return True
