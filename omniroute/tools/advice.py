"""Tools that ask the router what it would do."""

from typing import Annotated

import msgspec
from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal, invalid, not_found
from omniroute.providers.roster import Task
from omniroute.routing.advice import SPEED_WEIGHTS, Advisor
from omniroute.routing.combos import Combos
from omniroute.tools.combos import set_strategy
from omniroute.tools.declaration import Result, tool
from omniroute.wire.prompt import given
from omniroute.wire.reply import Usage

Tokens = Annotated[float, Meta(ge=0, le=10**9)]
Weight = Annotated[float, Meta(ge=0)] | None


class Weights(msgspec.Struct):
    ttft: Weight = None
    tps: Weight = None
    e2e: Weight = None
    p95: Weight = None
    health: Weight = None
    reliability: Weight = None
    stability: Weight = None


@tool("read:health", "read:combos", phase=2)
async def omniroute_simulate_route(
    advisor: Advisor,
    caller: Caller,
    *,
    model: str,
    prompt_token_estimate: Tokens,
    output_token_estimate: Tokens = 0,
    combo: str | None = None,
) -> Result:
    """Preview a request's route, with odds and cost in USD. It calls no provider, and applies no budget."""
    return await advisor.simulate(
        model, combo, Usage(round(prompt_token_estimate), round(output_token_estimate)), caller
    )


@tool("read:combos", "read:health", phase=2)
async def omniroute_best_combo_for_task(
    advisor: Advisor,
    caller: Caller,
    *,
    task_type: Task,
    budget_constraint: Annotated[float, Meta(description="USD for 1000 tokens in, 500 out")] | None = None,
    latency_constraint: Annotated[float, Meta(description="Mean ms")] | None = None,
) -> Result:
    """Recommend a combo, by the owner's marks for the task, then measured success, price and speed."""
    return await advisor.best_combo(task_type, budget_constraint, latency_constraint, caller)


@tool("read:combos", "read:health", "read:usage", effect="changes", phase=2)
async def omniroute_pick_fastest_model(
    advisor: Advisor,
    combos: Combos,
    caller: Caller,
    *,
    combo_id: str | None = None,
    include_unhealthy: bool = False,
    weights: Weights | None = None,
    apply_to_combo: Annotated[bool, Meta(description="Route it by latency; needs write:combos")] = False,
    limit: Annotated[int, Meta(ge=1, le=50)] = 10,
) -> Result:
    """Rank the models of one combo, or of all, by measured speed and reliability."""
    combo = None if combo_id is None else combos.state.require(combo_id)
    if apply_to_combo and (missing := caller.missing(["write:combos"])):
        raise Refusal(
            403,
            "scope_denied:missing_scopes",
            "applyToCombo needs the scope write:combos.",
            details={"missingScopes": missing},
        )
    if apply_to_combo and combo is None:
        raise invalid("comboId", "is needed with applyToCombo")
    wanted = SPEED_WEIGHTS | given(**msgspec.structs.asdict(weights or Weights()))
    if not 0 < (whole := sum(wanted.values())) < float("inf"):
        raise invalid("weights", "must add up to a number above 0")
    wanted = {name: round(weight / whole, 4) for name, weight in wanted.items()}
    if not (
        ranked := await advisor.by_speed(
            [combo] if combo else combos.state.active(), wanted, caller, unwell_too=include_unhealthy
        )
    ):
        raise not_found("No combo has an available model to rank.")
    return {
        "fastest": None
        if ranked[0]["score"] is None
        else {name: ranked[0][name] for name in ("provider", "model", "score", "reason")},
        "ranked": ranked[:limit],
        "weights": wanted,
        "comboScope": combo and {"id": combo.id, "name": combo.name},
        "appliedToCombo": await set_strategy(combos, combo.id, "auto", "latency", caller)
        if combo and apply_to_combo
        else None,
    }


TOOLS = (omniroute_simulate_route, omniroute_best_combo_for_task, omniroute_pick_fastest_model)
