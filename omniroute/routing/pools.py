"""A provider's pool is the owner's own keys for it, and the connections open to it."""

from typing import Any

from attrs import frozen

from omniroute.base.clock import DAY_MS, Clock, iso, iso_or_none
from omniroute.base.errors import Refusal
from omniroute.providers.http import HttpClient
from omniroute.providers.registry import Providers
from omniroute.providers.roster import Provider, ProviderKey
from omniroute.providers.tunnel import Unreachable
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import Health, Rest
from omniroute.routing.meters import Sketch
from omniroute.spend.reports import ratio

CONNECT_S = 10
HEALTHY_SHARE = 0.8


@frozen
class Pools:
    """Counts are those of the meters: the last 12 to 24 hours."""

    _providers: Providers
    _health: Health
    _gauges: Gauges
    _http: HttpClient
    clock: Clock

    def all(self) -> list[Provider]:
        return self._providers.state.all()

    def find(self, name: str) -> Provider | None:
        return self._providers.state.get(name)

    def quota(self, provider: Provider, key: ProviderKey) -> dict[str, Any]:
        """The tightest limit that the provider last reported for any model on this key."""
        now_ms, rests = self.clock(), self._rests(provider, key)
        meters = self._gauges.meters(now_ms, provider.name, key.name)
        known = [(quota, seat) for seat, meter in meters.items() if (quota := meter.quota(now_ms))]
        quota, seat = min(known) if known else (None, None)
        limited_ms = max((rest.until_ms for rest in rests if not rest.key_refused), default=None)
        return {
            "name": key.label or key.name,
            "provider": provider.name,
            "connectionId": f"{provider.name}:{key.name}",
            "quotaUsed": quota and quota.limit - quota.remaining,
            "quotaTotal": quota and quota.limit,
            "percentRemaining": 0 if limited_ms else quota and round(100 * quota.left, 1),
            "resetAt": iso_or_none(limited_ms or (quota.until_ms if quota and quota.resets else None)),
            "tokenStatus": "expired" if any(rest.key_refused for rest in rests) else "valid",
            "unit": quota and quota.unit,
            "model": seat and seat.partition("/")[2],
        }

    def metrics(self, name: str) -> dict[str, Any]:
        now_ms, provider = self.clock(), self.find(name)
        sketch = self._gauges.sketch(now_ms, name)
        errors = [error for meter in self._gauges.meters(now_ms, name).values() if (error := meter.last_error)]
        error = max((each for each in errors if each[2] > now_ms - DAY_MS), key=lambda each: each[2], default=None)
        quotas = [self.quota(provider, key) for key in provider.usable_keys()] if provider else []
        quota = max(quotas, key=lambda each: each["percentRemaining"] or 0, default={})
        return {
            **{f"p{percent}LatencyMs": sketch.percentile_ms(percent / 100) for percent in (50, 95, 99)},
            "latencySamples": sketch.answered,
            "lastError": error and f"{error[0]}{f' (HTTP {error[1]})' if error[1] else ''} at {iso(error[2])}",
            "circuitBreakerState": self._health.state.describe_breaker(name, now_ms)["state"],
            "quotaInfo": {
                "used": quota.get("quotaUsed"),
                "total": quota.get("quotaTotal"),
                "resetAt": quota.get("resetAt"),
            },
        }

    def sessions(self, provider: Provider) -> list[dict[str, Any]]:
        rows, now_ms = [], self.clock()
        for key in provider.keys:
            sketch, rests = self._gauges.sketch(now_ms, provider.name, key.name), self._rests(provider, key)
            dead = not key.active or any(rest.key_refused for rest in rests)
            rows.append(
                {
                    "id": f"{provider.name}:{key.name}",
                    "fingerprint": None,
                    "status": "dead" if dead else "cooldown" if rests else "active",
                    "totalRequests": sketch.samples,
                    "successfulRequests": sketch.answered,
                    "successRate": _percent(sketch),
                    "inflight": sum(
                        each.in_flight for each in self._gauges.meters(now_ms, provider.name, key.name).values()
                    ),
                    "cooldownRemaining": f"{max((rest.until_ms - now_ms for rest in rests), default=0) / 1000:.1f}s",
                    "age": None,
                }
            )
        return rows

    def stats(self, provider: Provider) -> dict[str, Any]:
        sketch, states = (
            self._gauges.sketch(self.clock(), provider.name),
            [each["status"] for each in self.sessions(provider)],
        )
        return {
            "provider": provider.name,
            "sessions": {
                "total": len(states),
                **{state: states.count(state) for state in ("active", "cooldown", "dead")},
            },
            "requests": {
                "total": sketch.samples,
                "success": sketch.answered,
                "rate429": sketch.rate_limited,
                "otherErrors": sketch.failed - sketch.rate_limited,
            },
            "successRate": _percent(sketch),
            "openConnections": self.open_connections(provider),
            **dict.fromkeys(("throughput", "elapsed", "createdAt")),
        }

    def grade(self, name: str) -> dict[str, Any]:
        if (provider := self.find(name)) is None:
            return {
                "provider": name,
                "pool": None,
                "breaker": None,
                "sessions": [],
                "health": "down",
                "issues": ["It is not set up."],
            }
        now_ms, stats, breaker = self.clock(), self.stats(provider), self._health.state.breakers.get(name)
        keys, calls, state = stats["sessions"], stats["requests"], breaker.state(now_ms) if breaker else "CLOSED"
        down = {
            "Its circuit breaker is open.": state == "OPEN",
            "It has no key that works.": keys["dead"] == keys["total"],
        }
        degraded = {
            f"Only {stats['successRate']} of its calls succeed.": calls["success"] < HEALTHY_SHARE * calls["total"],
            "Over half of its keys are resting or off.": keys["active"] < keys["total"] / 2,
        }
        return {
            "provider": name,
            "pool": {
                **{f"{each}Sessions": count for each, count in keys.items()},
                "totalRequests": calls["total"],
                "successfulRequests": calls["success"],
                "successRate": stats["successRate"],
                **dict.fromkeys(("throughput", "uptime")),
            },
            "breaker": {
                "state": state,
                "inCooldown": state == "OPEN",
                "cooldownRemainingMs": breaker.open_until_ms - now_ms
                if breaker and breaker.open_until_ms and state == "OPEN"
                else None,
                "failureCount": breaker.failures if breaker else 0,
                "lastFailureAt": breaker and breaker.last_failure_ms,
            },
            "sessions": self.sessions(provider),
            "health": "down" if any(down.values()) else "degraded" if any(degraded.values()) else "healthy",
            "issues": [issue for issue, holds in (down | degraded).items() if holds],
        }

    def open_connections(self, provider: Provider) -> int:
        return len(self._http.connections(provider.base_url, self._providers.proxy_for(provider)))

    async def reset(self, provider: Provider) -> str:
        await self._health.reset(provider.name)
        await self._http.close_idle(provider.base_url, self._providers.proxy_for(provider))
        return f"Closed the breaker and the idle connections of {provider.name}, and ended its rests."

    async def warm(self, provider: Provider, count: int) -> None:
        try:
            await self._http.warm(
                provider.base_url, self._providers.proxy_for(provider), count, connect_timeout_s=CONNECT_S
            )
        except Unreachable as error:
            raise Refusal(502, "unreachable", f"{provider.name} could not be reached: {error}") from None

    def _rests(self, provider: Provider, key: ProviderKey) -> list[Rest]:
        start, now_ms = f"{provider.name}:{key.name}/", self.clock()
        return [
            rest for seat, rest in self._health.state.rests.items() if seat.startswith(start) and rest.until_ms > now_ms
        ]


def _percent(sketch: Sketch) -> str | None:
    return f"{ratio(100 * sketch.answered, sketch.samples, 1)}%" if sketch.samples else None
