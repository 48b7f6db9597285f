"""Tools that list and change combos."""

from typing import Annotated

from msgspec import Meta, Struct

from omniroute.access.callers import Caller
from omniroute.base.clock import iso_or_none
from omniroute.providers.registry import Providers
from omniroute.routing.book import NESTED, describe_combo
from omniroute.routing.combos import Combos, ComboSpec, StepSpec
from omniroute.routing.options import AutoRule
from omniroute.routing.plan import seat_of
from omniroute.routing.strategies import Strategy
from omniroute.spend.reports import Reports, caveats, cost_of, ratio
from omniroute.spend.usage import Totals, add_up, grouped
from omniroute.tools.declaration import Result, tool


class Member(Struct):
    provider: str
    model: str
    weight: Annotated[float, Meta(ge=0, le=100)] = 0


def _combo_facts(record: Result) -> Result:
    return {"comboId": record["id"], "isActive": record["isActive"], "steps": len(record["models"])}


def _brief_metrics(total: Totals | None) -> Result | None:
    if not (total and total["requests"]):
        return None
    return {
        "requestCount": total["requests"],
        "successRate": ratio(total["served"], total["requests"], 4),
        "avgLatencyMs": ratio(total["request_ms"], total["requests"]),
        "totalCost": cost_of(total),
        **caveats(total),
    }


def _target_metrics(total: Totals) -> Result:
    return {
        "requests": total["attempts"],
        "successes": total["answered"],
        "failures": total["failed"],
        "totalLatencyMs": total["answered_ms"],
        "avgLatencyMs": ratio(total["answered_ms"], total["answered"]),
        "successRate": ratio(100 * total["answered"], total["answered"] + total["failed"]),
        "lastStatus": None,
        "lastUsedAt": iso_or_none(total["last_at_ms"]),
        "cost": cost_of(total),
    }


@tool("read:combos")
async def omniroute_list_combos(
    combos: Combos,
    reports: Reports,
    caller: Caller,
    *,
    include_metrics: Annotated[bool, Meta(description="Add requests, success, latency and cost of 30 days")] = False,
) -> Result:
    """List the combos: named lists of models that a request falls back through."""
    totals = grouped(await reports.over("month", caller, "combo"), "combo") if include_metrics else None
    return {
        "combos": [
            {
                "id": combo.id,
                "name": combo.name,
                "models": [
                    {
                        "provider": step.provider,
                        "model": step.model if step.provider == NESTED else f"{step.provider}/{step.model}",
                        "priority": priority,
                    }
                    for priority, step in enumerate(combo.steps, 1)
                ],
                "strategy": combo.strategy,
                "enabled": combo.active,
                **({} if totals is None else {"metrics": _brief_metrics(totals.get(combo.name))}),
            }
            for combo in combos.state.by_name.values()
        ]
    }


@tool("write:combos", effect="changes", audit_facts=_combo_facts)
async def omniroute_switch_combo(
    combos: Combos,
    providers: Providers,
    caller: Caller,
    *,
    combo_id: Annotated[str, Meta(description="Id or name")],
    active: bool,
) -> Result:
    """Switch a combo on or off."""
    return describe_combo(
        await combos.edit(combo_id, ComboSpec(is_active=active), caller), combos.state, providers.state
    )


@tool("write:combos", effect="adds", audit_facts=_combo_facts)
async def omniroute_create_combo(
    combos: Combos,
    providers: Providers,
    caller: Caller,
    *,
    name: Annotated[str, Meta(min_length=1, max_length=100)],
    description: Annotated[str, Meta(max_length=2000)] | None = None,
    strategy: Strategy = "priority",
    models: Annotated[list[Member], Meta(min_length=1, description="In order. Provider 'combo' nests a combo")],
) -> Result:
    """Create a combo. Its name can then be used as a model."""
    steps: list[str | StepSpec] = [StepSpec(each.model, provider=each.provider, weight=each.weight) for each in models]
    combo = await combos.create(ComboSpec(name, steps, strategy, description), caller)
    return describe_combo(combo, combos.state, providers.state)


@tool("read:combos")
async def omniroute_get_combo_metrics(combos: Combos, reports: Reports, caller: Caller, *, combo_id: str) -> Result:
    """Report a combo's last 30 days, in all and by model and key. Rates are percentages."""
    combo = combos.state.require(combo_id)
    rows = await reports.over("month", caller, "provider", "model", "key_name", combo=combo.name)
    total = add_up(rows)
    by_target = {
        (seat := seat_of(row["provider"], row["key_name"], row["model"])): {
            "executionKey": seat,
            "model": f"{row['provider']}/{row['model']}",
            **dict.fromkeys(("provider", "providerId"), row["provider"]),
            "connectionId": seat.partition("/")[0],
            **dict.fromkeys(("stepId", "label")),
            **_target_metrics(row),
        }
        for row in rows
        if row["provider"]
    }
    figures = {
        "totalRequests": total["requests"],
        "totalSuccesses": total["served"],
        "totalFailures": total["errors"],
        "totalFallbacks": total["fallbacks"],
        "totalLatencyMs": total["request_ms"],
        "avgLatencyMs": ratio(total["request_ms"], total["requests"]),
        "successRate": ratio(100 * total["served"], total["requests"]),
        "fallbackRate": ratio(100 * total["fallbacks"], total["requests"]),
        "totalCost": cost_of(total),
        "strategy": combo.strategy,
        "lastUsedAt": iso_or_none(total["last_at_ms"]),
        "productionTraffic": bool(rows),
        "intentCounts": {},
        "byModel": {name: _target_metrics(own) for name, own in grouped(rows, "provider", "model").items()},
        "byTarget": by_target,
        "shadow": None,
    }
    return {"metrics": {combo.name: figures}}


async def set_strategy(
    combos: Combos, combo_id: str, strategy: Strategy, rule: AutoRule | None, caller: Caller
) -> Result:
    config = {"auto": {"routerStrategy": rule}} if rule and strategy == "auto" else None
    combo = await combos.edit(combo_id, ComboSpec(strategy=strategy, config=config), caller)
    rule = combo.config.auto_rule if strategy == "auto" else None
    return {"id": combo.id, "name": combo.name, "strategy": strategy, "autoRoutingStrategy": rule}


@tool(
    "write:combos",
    effect="changes",
    phase=2,
    audit_facts=lambda result: {"comboId": result["combo"]["id"], "strategy": result["combo"]["strategy"]},
)
async def omniroute_set_routing_strategy(
    combos: Combos, caller: Caller, *, combo_id: str, strategy: Strategy, auto_routing_strategy: AutoRule | None = None
) -> Result:
    """Change how a combo orders its members."""
    return {"success": True, "combo": await set_strategy(combos, combo_id, strategy, auto_routing_strategy, caller)}


TOOLS = (
    omniroute_list_combos,
    omniroute_get_combo_metrics,
    omniroute_switch_combo,
    omniroute_create_combo,
    omniroute_set_routing_strategy,
)
