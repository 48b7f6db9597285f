"""Tools for cost, budgets, prices and the caches."""

from typing import Annotated

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base.errors import invalid
from omniroute.base.money import MAX_BUDGET_USD
from omniroute.gateway.cache import ResponseCache
from omniroute.spend.budgets import Action, Budgets, Tier, guard_holder
from omniroute.spend.ledger import Ledger
from omniroute.spend.price_sync import PriceSync
from omniroute.spend.reports import Period, Reports
from omniroute.tools.declaration import Result, facts_named, tool

Name = Annotated[str, Meta(min_length=1)]


@tool("read:usage")
async def omniroute_cost_report(reports: Reports, caller: Caller, *, period: Period = "session") -> Result:
    """Total the cost in USD, requests and tokens, by provider and model. The session began with your budget guard,
    or else the daemon; the other periods are the last 1, 7 or 30 days. Costs leave out unpricedRequests."""
    return await reports.cost(period, caller)


@tool("read:usage", audit_level="none", phase=2)
async def omniroute_get_session_snapshot(reports: Reports, caller: Caller) -> Result:
    """Sum up the session: cost, top models, errors, fallbacks and the budget guard."""
    return await reports.snapshot(caller)


@tool("write:budget", effect="changes", phase=2, audit_facts=facts_named("budgetTotal", "action"))
async def omniroute_set_budget_guard(
    budgets: Budgets,
    ledger: Ledger,
    caller: Caller,
    *,
    max_cost: Annotated[float, Meta(ge=0, le=MAX_BUDGET_USD)],
    action: Action,
    degrade_to_tier: Tier = "cheap",
) -> Result:
    """Cap your spend in USD from now on, replacing your last guard. Other budgets still hold."""
    guard = await budgets.set_guard(caller, max_cost, action, degrade_to_tier, await ledger.sums(guard_holder(caller)))
    standing = await ledger.describe(guard)
    return {
        "sessionId": f"budget_{guard.since_ms}",
        "budgetTotal": standing["limit"],
        "budgetSpent": standing["spent"],
        "budgetRemaining": standing["remaining"],
        "action": action,
        "status": standing["status"],
    }


@tool("pricing:write", effect="spends", phase=2, audit_facts=facts_named("modelCount", "changedCount", "dryRun"))
async def omniroute_sync_pricing(
    sync: PriceSync, caller: Caller, *, sources: list[str] | None = None, dry_run: bool = False
) -> Result:
    """Fetch LiteLLM's model prices. The owner's own prices still win."""
    if set(sources or ()) - {"litellm"}:
        raise invalid("sources", "may hold only litellm. Its address is the owner's setting priceSource")
    return await sync.run(caller, dry_run=dry_run)


@tool("read:cache", phase=2)
async def omniroute_cache_stats(cache: ResponseCache, reports: Reports, caller: Caller) -> Result:
    """Report the response cache, and 30 days of the providers' prompt caches."""
    return {**cache.stats(caller), "promptCache": await reports.prompt_cache(caller)}


@tool("write:cache", effect="changes", phase=2, audit_facts=facts_named("invalidated", "scope"))
async def omniroute_cache_flush(
    cache: ResponseCache, caller: Caller, *, signature: Name | None = None, model: Name | None = None
) -> Result:
    """Drop your cached responses: one, a model's, or all."""
    scope = "signature" if signature else "model" if model else "all"
    return {"ok": True, "invalidated": cache.flush(caller, signature, model), "scope": scope}


TOOLS = (
    omniroute_cost_report,
    omniroute_get_session_snapshot,
    omniroute_set_budget_guard,
    omniroute_sync_pricing,
    omniroute_cache_stats,
    omniroute_cache_flush,
)
