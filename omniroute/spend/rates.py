"""Holds each key to its rate limits, over sliding windows that a restart does not reset."""

from collections import deque
from math import ceil

from omniroute.access.callers import Caller, RateLimit
from omniroute.access.keys import MAX_KEYS
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal
from omniroute.base.lru import SizedLru
from omniroute.spend.usage import UsageBook


class RateLimiter:
    def __init__(self, usage: UsageBook, clock: Clock) -> None:
        self._usage = usage
        self._clock = clock
        self._admitted = SizedLru[str, tuple[tuple[RateLimit, ...], deque[int]]](max_entries=MAX_KEYS)
        """By key: its limits, and the times of as many of its latest requests as the largest allows."""

    async def prepare(self, caller: Caller) -> None:
        limits = caller.rate_limits
        if not limits:
            self._admitted.remove(caller.id)
        elif not self._knows(caller):
            most, longest_s = max(limit.requests for limit in limits), max(limit.window_s for limit in limits)
            recorded = await self._usage.request_times(caller, self._clock() - longest_s * 1000, most)
            if not self._knows(caller):  # Another request may have loaded them, and been counted, meanwhile.
                self._admitted.put(caller.id, (limits, deque(recorded, most)))

    def admit(self, caller: Caller) -> None:
        """Counts a request, after `prepare`."""
        if (known := self._admitted.get(caller.id)) is None:
            return
        (limits, times), now_ms = known, self._clock()
        waits = [
            (times[-limit.requests] + limit.window_s * 1000 - now_ms, limit.requests, limit.window_s)
            for limit in limits
            if len(times) >= limit.requests
        ]
        wait_ms, requests, window_s = max(waits, default=(0, 0, 0))
        if wait_ms > 0:
            message = f"This key may make {requests} model requests in {window_s} s."
            raise Refusal(429, "rate_limit_exceeded", message, retry_after_s=ceil(wait_ms / 1000))
        times.append(now_ms)

    def _knows(self, caller: Caller) -> bool:
        return (known := self._admitted.get(caller.id)) is not None and known[0] == caller.rate_limits
