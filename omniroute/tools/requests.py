"""Tools that send a request through the gateway, and tell what became of requests."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal, invalid
from omniroute.gateway.pipeline import Call, Gateway
from omniroute.gateway.vitals import Vitals
from omniroute.routing.combos import NESTED, Combos
from omniroute.routing.decision import Candidate
from omniroute.routing.explain import Explainer, total_usd
from omniroute.routing.wording import summary
from omniroute.spend.usage import Period, UsageBook
from omniroute.tools.declaration import Result, tool
from omniroute.tools.toolbox import Client
from omniroute.wire.inbound import Inbound


class Message(Struct):
    role: str
    content: str


@tool("read:health")
async def omniroute_get_health(vitals: Vitals) -> Result:
    """Report uptime in seconds, memory, each provider's circuit breaker and the models resting after a rate limit."""
    return vitals.report()


@tool(
    "execute:completions",
    effect="spends",
    audit_facts=lambda result: {"requestId": result["requestId"], "provider": result["routing"]["provider"]},
)
async def omniroute_route_request(
    gateway: Gateway,
    combos: Combos,
    client: Client,
    *,
    model: Annotated[str, Meta(description="A combo's name, or provider/model")],
    messages: list[Message],
    combo: Annotated[str, Meta(description="A combo's id or name; overrides model")] | None = None,
    budget: float | None = None,
    role: Literal["coding", "review", "planning", "analysis"] | None = None,
    stream: Annotated[bool, Meta(description="Ignored")] = False,
) -> Result:
    """Ask a model through the gateway, with fallback. Returns its text, the route, the cost in USD and a requestId."""
    if budget is not None:
        raise invalid("budget", "cannot be enforced by this version, so nothing was sent")
    name = f"{NESTED}/{combos.state.require(combo).name}" if combo else model
    request = Inbound.chat(model=name, messages=messages)

    async def report(earlier: int, candidate: Candidate) -> None:
        await client.progress.report(earlier, f"Asking {candidate.target}")

    call = Call(gateway.new_request_id(), client.caller, request, client.profile.upstream_timeout_s, report)
    try:
        answer = await gateway.complete(call)
    except Refusal as refusal:
        logged = f" (requestId {call.request_id})" if "attempts" in refusal.details else ""
        message = f"OmniRoute API error [{refusal.status}]: {refusal.message}{logged}"
        raise Refusal(refusal.status, "route_failed", message) from None
    last = answer.attempts[-1]
    return {
        "requestId": call.request_id,
        "response": {
            "content": answer.attempt.reply.text(),
            "stopReason": answer.attempt.reply.stop,
            "model": last.model,
            "tokens": {"prompt": last.usage.prompt, "completion": last.usage.output},
        },
        "routing": {
            "provider": last.provider,
            "combo": answer.route.combo,
            "fallbacksTriggered": len(answer.attempts) - 1,
            "cost": total_usd(answer.attempts),
            "estimated": any(attempt.estimated for attempt in answer.attempts),
            "latencyMs": last.offset_ms + last.duration_ms,
            "routingExplanation": summary(answer.route.candidates, answer.attempts),
        },
    }


@tool("read:usage")
async def omniroute_cost_report(usage: UsageBook, caller: Caller, *, period: Period = "session") -> Result:
    """Total the cost in USD, requests and tokens, by provider and model. The session began with the daemon; the
    other periods are the last 1, 7 or 30 days. Costs leave out unpricedRequests."""
    return await usage.report(period, caller)


@tool("read:health", "read:usage", phase=2)
async def omniroute_explain_route(
    explainer: Explainer,
    caller: Caller,
    *,
    request_id: Annotated[str, Meta(description="From route_request, or the x-request-id header")],
) -> Result:
    """Explain a past request: why each candidate was skipped or chosen, and every attempt's cause, time and cost."""
    return await explainer.explain(request_id, caller)


TOOLS = (omniroute_get_health, omniroute_route_request, omniroute_cost_report, omniroute_explain_route)
