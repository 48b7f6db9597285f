"""Tools that show lists of models and proxies."""

from typing import Annotated

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.gateway.offers import Capability, Offers
from omniroute.providers.proxy_pool import ProxyPool, Rotation
from omniroute.providers.radar import Radar
from omniroute.tools.declaration import Result, tool


@tool("read:models", audit_level="none")
async def omniroute_list_models_catalog(
    offers: Offers, caller: Caller, *, provider: str | None = None, capability: Capability | None = None
) -> Result:
    """List the providers' models, with windows and USD prices where known."""
    return await offers.catalog(caller.reach, provider, capability)


@tool("read:radar", audit_level="none")
async def omniroute_radar_catalog(
    radar: Radar,
    *,
    provider: Annotated[str, Meta(min_length=1, max_length=100)] | None = None,
    family_id: Annotated[str, Meta(min_length=1, max_length=120)] | None = None,
    enabled_only: bool = True,
) -> Result:
    """List free-tier models from the local copy of the signed Radar feed."""
    return await radar.catalog(enabled_only=enabled_only, provider=provider, familyId=family_id)


@tool("read:proxies", phase=2)
async def omniroute_oneproxy_fetch(
    pool: ProxyPool,
    *,
    protocol: str | None = None,
    country_code: str | None = None,
    min_quality: float | None = None,
    limit: Annotated[int, Meta(ge=0)] = 20,
) -> Result:
    """List the cached proxy pool, best first. Strangers run public proxies: send them no secrets."""
    rows = await pool.matching(protocol, country_code, min_quality)
    return {"items": rows[: limit or 20], "total": len(rows)}


@tool("read:proxies", phase=2)
async def omniroute_oneproxy_rotate(pool: ProxyPool, *, strategy: Rotation = "quality") -> Result:
    """Pick one proxy from the pool. The gateway does not use it."""
    return await pool.rotate(strategy)


@tool("read:proxies", phase=2)
async def omniroute_oneproxy_stats(pool: ProxyPool) -> Result:
    """Report the proxy pool's makeup and last sync."""
    return await pool.stats()


TOOLS = (
    omniroute_list_models_catalog,
    omniroute_radar_catalog,
    omniroute_oneproxy_fetch,
    omniroute_oneproxy_rotate,
    omniroute_oneproxy_stats,
)
