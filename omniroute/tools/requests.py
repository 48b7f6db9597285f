"""Tools that send requests through the gateway, and tell what became of one."""

from typing import Annotated, Any

import msgspec
import trio
from attrs import evolve
from msgspec import Meta, Struct

from omniroute.access.callers import Caller, Reach
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.base.money import MAX_BUDGET_USD, to_nano_usd
from omniroute.gateway.call import Call, Wishes
from omniroute.gateway.pipeline import Gateway
from omniroute.providers.roster import Task
from omniroute.routing.advice import Advisor
from omniroute.routing.book import NESTED
from omniroute.routing.combos import Combos
from omniroute.routing.explain import Explainer, fallbacks, total_usd
from omniroute.routing.plan import Candidate
from omniroute.routing.wording import skip_reason, summary
from omniroute.tools.declaration import Result, tool
from omniroute.tools.toolbox import Client
from omniroute.wire.inbound import Inbound

TEST_TOKENS = 50
MOST_TESTED = 100


class Message(Struct):
    role: str
    content: str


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
    model: Annotated[str, Meta(description="A combo's name, provider/model, or auto")],
    messages: list[Message],
    combo: Annotated[str, Meta(description="A combo's id or name; overrides model")] | None = None,
    budget: Annotated[float, Meta(ge=0, le=MAX_BUDGET_USD, description="The most USD to spend")] | None = None,
    role: Annotated[Task, Meta(description="Models marked good at it go first")] | None = None,
    stream: Annotated[bool, Meta(description="Ignored")] = False,
) -> Result:
    """Ask a model through the gateway, with fallback. Returns its text, the route, the cost in USD and a requestId."""
    name = f"{NESTED}/{combos.state.require(combo).name}" if combo else model
    request, wishes = (
        Inbound.chat(model=name, messages=messages),
        Wishes(None if budget is None else to_nano_usd(budget), role),
    )

    async def report(earlier: int, candidate: Candidate) -> None:
        await client.progress.report(earlier, f"Asking {candidate.target}")

    call = Call(gateway.new_request_id(), client.caller, request, wishes, client.profile.upstream_timeout_s, report)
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
            "content": _text_in(answer.attempt.ending),
            "stopReason": answer.attempt.reply.stop,
            "model": last.model,
            "tokens": {"prompt": last.usage.prompt, "completion": last.usage.output},
        },
        "routing": {
            "provider": last.provider,
            "combo": answer.route.combo,
            "fallbacksTriggered": len(fallbacks(answer.attempts)),
            "cost": total_usd(answer.attempts),
            "estimated": any(attempt.estimated for attempt in answer.attempts),
            "latencyMs": last.offset_ms + last.duration_ms,
            "routingExplanation": summary(answer.route, answer.attempts),
            **(
                {"notices": {name.removeprefix("x-omniroute-"): text for name, text in call.notices.items()}}
                if call.notices
                else {}
            ),
        },
    }


@tool(
    "execute:completions",
    "read:combos",
    effect="spends",
    phase=2,
    audit_facts=lambda result: {name: result["summary"][name] for name in ("totalProviders", "successful")},
)
async def omniroute_test_combo(
    gateway: Gateway,
    combos: Combos,
    advisor: Advisor,
    client: Client,
    *,
    combo_id: str,
    test_prompt: Annotated[str, Meta(max_length=500)],
) -> Result:
    """Send a short real prompt to every member of a combo at once."""
    route = (await advisor.members(combos.state.require(combo_id), client.caller)).route
    members = list({each.seat: each for each in route.candidates}.values())
    if len(members) > MOST_TESTED:
        raise invalid("comboId", f"has {len(members)} targets, and {MOST_TESTED} can be tested at most")
    unknown = dict.fromkeys(("latencyMs", "cost", "tokenCount"))
    rows: list[dict[str, Any]] = [
        {"provider": each.provider, "model": each.model, "key": each.key, "success": False, **unknown}
        for each in members
    ]

    async def test(member: Candidate, row: dict[str, Any]) -> None:
        # The combo has granted it, so the caller is held to just this model and key.
        caller = evolve(client.caller, reach=Reach((member.target,), (), (f"{member.provider}:{member.key}",)))
        request = Inbound.chat(model=member.target, messages=[Message("user", test_prompt)], max_tokens=TEST_TOKENS)
        call = Call(gateway.new_request_id(), caller, request, Wishes(no_cache=True), client.profile.upstream_timeout_s)
        try:
            attempts = (await gateway.complete(call)).attempts
        except Refusal as refusal:
            row["error"] = refusal.message
            return
        usage = attempts[-1].usage
        row.update(
            success=True,
            latencyMs=attempts[-1].duration_ms,
            cost=total_usd(attempts),
            tokenCount=usage.prompt + usage.output,
        )

    async with trio.open_nursery() as nursery:
        for member, row in zip(members, rows, strict=True):
            row.update(error=skip_reason(member)) if member.skipped else nursery.start_soon(test, member, row)

    def lowest(name: str) -> str:
        return str(
            min((row for row in rows if row[name] is not None), key=lambda row: row[name], default={}).get(
                "provider", "none"
            )
        )

    counts = {"totalProviders": len(rows), "successful": sum(row["success"] for row in rows)}
    return {
        "results": rows,
        "summary": {**counts, "fastestProvider": lowest("latencyMs"), "cheapestProvider": lowest("cost")},
    }


@tool("read:health", "read:usage", phase=2)
async def omniroute_explain_route(
    explainer: Explainer,
    caller: Caller,
    *,
    request_id: Annotated[str, Meta(description="From route_request, or the x-request-id header")],
) -> Result:
    """Explain a past request: why each candidate was skipped or chosen, and every attempt's cause, time and cost."""
    return await explainer.explain(request_id, caller)


def _text_in(reply: bytes) -> str:
    """From what a `/v1` caller would get, so that guardrails and plugins hold here too."""
    match jsonio.decode(msgspec.json.Decoder(), reply):
        case {"choices": [{"message": {"content": str(text)} | {"refusal": str(text)}}, *_]}:
            return text
        case {"choices": [{"message": {"content": [*parts]}}, *_]}:
            return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
    return ""


TOOLS = (omniroute_route_request, omniroute_test_combo, omniroute_explain_route)
