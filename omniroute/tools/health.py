"""Tools for the health of the daemon, of providers and of their keys."""

from typing import Annotated

from msgspec import Meta

from omniroute.access.callers import OWNER, Caller
from omniroute.access.settings import ProfileName, Settings
from omniroute.base.clock import iso
from omniroute.base.turns import in_turns
from omniroute.gateway.cache import ResponseCache
from omniroute.gateway.checkup import Checkup
from omniroute.gateway.vitals import Vitals
from omniroute.routing.pools import Pools
from omniroute.routing.profiles import PROFILES
from omniroute.spend.reports import Reports, ratio
from omniroute.spend.usage import add_up
from omniroute.tools.declaration import Result, SoftFailure, facts_named, tool

_POOLS_AT_ONCE = 3
_NO_POOL = SoftFailure("not_found", error="No provider has that name.")


@tool("read:health")
async def omniroute_get_health(vitals: Vitals, cache: ResponseCache, caller: Caller) -> Result:
    """Report uptime in seconds, memory, each provider's circuit breaker and the models resting after a rate limit."""
    hits, misses = (cache.counts(caller)[name] for name in ("hits", "misses"))
    return {**vitals.report(), "cacheStats": {"hits": hits, "misses": misses, "hitRate": ratio(hits, hits + misses, 4)}}


@tool("read:quota")
async def omniroute_check_quota(
    pools: Pools, *, provider: str | None = None, connection_id: str | None = None
) -> Result:
    """Report what each provider key has left, by its last rate-limit headers. Unknown is null."""
    field, wanted = ("connectionId", connection_id) if connection_id else ("provider", provider)
    keys = [(each, key) for each in pools.all() for key in each.usable_keys()]
    rows = await in_turns(lambda pair: pools.quota(*pair), keys, at_once=_POOLS_AT_ONCE)
    rows = [row for row in rows if not wanted or row[field] == wanted]
    filters = {"provider": provider, "connectionId": connection_id}
    return {
        "providers": rows,
        "meta": {"generatedAt": iso(pools.clock()), "totalProviders": len(rows), "filters": filters},
    }


@tool("read:health", phase=2)
async def omniroute_get_provider_metrics(pools: Pools, reports: Reports, *, provider: str) -> Result:
    """Report a provider's last day: success, latency percentiles, breaker and quota."""
    total = add_up(await reports.over("day", OWNER, provider=provider))
    judged = total["answered"] + total["failed"]
    return {
        "provider": provider,
        "requestCount": total["attempts"],
        "successRate": ratio(total["answered"], judged, 4),
        "errorRate": ratio(total["failed"], judged, 4),
        "avgLatencyMs": ratio(total["answered_ms"], total["answered"]),
        **pools.metrics(provider),
    }


@tool("write:resilience", effect="changes", phase=2, audit_facts=facts_named("profile"))
async def omniroute_set_resilience_profile(settings: Settings, caller: Caller, *, profile: ProfileName) -> Result:
    """Set breakers and cooldowns by a preset. Each preset also throttles calls on every provider key."""
    await settings.update({"resilienceProfile": profile}, caller)
    return {"applied": True, "profile": profile, "settings": PROFILES[profile].describe()}


@tool(
    "read:health", "write:resilience", effect="changes", phase=2, audit_facts=facts_named("isHealthy", "repairedCount")
)
async def omniroute_db_health_check(checkup: Checkup, caller: Caller, *, auto_repair: bool = False) -> Result:
    """Check the whole store for damage, broken references and drifted tables."""
    return await checkup.run(caller, repair=auto_repair)


@tool("read:health")
async def omniroute_pool_status(pools: Pools, *, provider: str | None = None) -> Result:
    """Count a provider's keys (sessions), calls and open connections, or every provider's."""
    if provider is None:
        every = pools.all()
        return {
            "totalPools": len(every),
            "providers": [each.name for each in every],
            "pools": await in_turns(pools.stats, every, at_once=_POOLS_AT_ONCE),
        }
    return {"provider": provider, "stats": pools.stats(found)} if (found := pools.find(provider)) else _NO_POOL


@tool("read:health")
async def omniroute_pool_sessions(pools: Pools, *, provider: str) -> Result:
    """List a provider's keys with their state and calls."""
    if (found := pools.find(provider)) is None:
        return _NO_POOL
    return {
        "provider": provider,
        "sessionCount": len(found.keys),
        "stats": pools.stats(found),
        "sessions": pools.sessions(found),
    }


@tool("read:health")
async def omniroute_pool_health(pools: Pools, *, provider: str | None = None) -> Result:
    """Grade providers as healthy, degraded or down, with the reasons."""
    names = [each.name for each in pools.all()] if provider is None else [provider]
    return {"checkedAt": iso(pools.clock()), "providers": await in_turns(pools.grade, names, at_once=_POOLS_AT_ONCE)}


@tool("write:resilience", effect="changes")
async def omniroute_pool_reset(pools: Pools, *, provider: str) -> Result:
    """Close a provider's breaker and idle connections, and end its keys' rests."""
    if (found := pools.find(provider)) is None:
        return SoftFailure("not_found", provider=provider, reset=False, message=_NO_POOL["error"])
    return {"provider": provider, "reset": True, "message": await pools.reset(found)}


@tool("write:resilience", effect="spends")
async def omniroute_pool_warm(pools: Pools, *, provider: str, count: Annotated[int, Meta(ge=1, le=50)] = 6) -> Result:
    """Open network connections to a provider ahead of use. Here sessions count those."""
    if (found := pools.find(provider)) is None:
        return _NO_POOL
    before = pools.open_connections(found)
    await pools.warm(found, count)
    after = pools.open_connections(found)
    return {
        "provider": provider,
        "targetCount": count,
        "sessionsBefore": before,
        "sessionsAfter": after,
        "created": max(0, after - before),
    }


TOOLS = (
    omniroute_get_health,
    omniroute_check_quota,
    omniroute_get_provider_metrics,
    omniroute_set_resilience_profile,
    omniroute_db_health_check,
    omniroute_pool_status,
    omniroute_pool_sessions,
    omniroute_pool_health,
    omniroute_pool_reset,
    omniroute_pool_warm,
)
