"""Tools that list and change combos."""

from typing import Annotated

from msgspec import Meta, Struct

from omniroute.access.callers import Caller
from omniroute.providers.registry import Providers
from omniroute.routing.combos import NESTED, Combos, Strategy, describe_combo
from omniroute.spend.usage import UsageBook
from omniroute.tools.declaration import Result, tool


class Member(Struct):
    provider: str
    model: str


def _combo_facts(record: Result) -> Result:
    return {"comboId": record["id"], "isActive": record["isActive"], "steps": len(record["models"])}


@tool("read:combos")
async def omniroute_list_combos(
    combos: Combos,
    usage: UsageBook,
    caller: Caller,
    *,
    include_metrics: Annotated[bool, Meta(description="Add requests, success, latency and cost of 30 days")] = False,
) -> Result:
    """List the combos: named lists of models that a request falls back through."""
    metrics = await usage.combo_metrics(caller) if include_metrics else None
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
                **({} if metrics is None else {"metrics": metrics.get(combo.name)}),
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
    return describe_combo(await combos.edit(combo_id, caller, active=active), combos.state, providers.state)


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
    members = [f"{each.provider}/{each.model.removeprefix(f'{each.provider}/')}" for each in models]
    combo = await combos.create(name, members, caller, strategy=strategy, description=description)
    return describe_combo(combo, combos.state, providers.state)


TOOLS = (omniroute_list_combos, omniroute_switch_combo, omniroute_create_combo)
