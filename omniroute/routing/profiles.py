"""How patient the daemon is with providers, and how fast it may call them."""

from typing import Any, NamedTuple


class Resilience(NamedTuple):
    first_rest_ms: int = 3000
    doublings: int = 5
    trusts_short_hints: bool = True
    failures_to_open: int = 5
    open_for_ms: int = 30_000
    per_minute: int | None = None
    gap_ms: int | None = None
    concurrent: int | None = None

    def describe(self) -> dict[str, Any]:
        """There are no OAuth accounts, so their half is empty."""
        queue = ("requestsPerMinute", "minTimeBetweenRequestsMs", "concurrentRequests")
        rests = {
            "baseCooldownMs": self.first_rest_ms,
            "useUpstreamRetryHints": self.trusts_short_hints,
            "maxBackoffSteps": self.doublings,
        }
        breaker = {"failureThreshold": self.failures_to_open, "resetTimeoutMs": self.open_for_ms}
        return {
            "requestQueue": dict(zip(queue, (self.per_minute, self.gap_ms, self.concurrent), strict=True)),
            "connectionCooldown": {"oauth": None, "apikey": rests},
            "providerBreaker": {"oauth": None, "apikey": breaker},
        }


PROFILES = {
    "default": Resilience(),
    "aggressive": Resilience(2000, 3, True, 3, 15_000, 180, 100, 16),
    "balanced": Resilience(3000, 5, True, 5, 30_000, 100, 200, 10),
    "conservative": Resilience(30_000, 8, False, 8, 60_000, 60, 350, 6),
}
