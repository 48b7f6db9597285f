"""Explains a request by rebuilding the states that its decision read, and deciding again."""

from collections.abc import Sequence
from typing import Any

from attrs import asdict

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.base.money import to_usd
from omniroute.routing.decision import POLICY_VERSION, Candidate, decide
from omniroute.routing.router import RouteDecided, Router
from omniroute.routing.wording import attempt_cause, skip_reason, summary
from omniroute.spend.attempts import AttemptEnded


class Explainer:
    def __init__(self, log: EventLog, router: Router) -> None:
        self._log = log
        self._router = router
        self._started_at_position = log.position

    async def latest_request_id(self, caller: Caller) -> str:
        recent = await self._log.read(stream="requests", newest_first=True, limit=1 if caller.sees_everyone else 250)
        newest = [record for record in recent if caller.sees_everyone or record.event.caller_id == caller.id]
        if not newest:
            raise not_found('No request of yours is among the latest. Try `omniroute ask "Hello" -m MODEL`.')
        return str(newest[0].event.request_id)

    async def explain(self, request_id: str, caller: Caller) -> dict[str, Any]:
        records = await self._log.read(stream="requests", topic=request_id)
        decided = records[0].event if records else None
        if not isinstance(decided, RouteDecided) or not (caller.sees_everyone or decided.caller_id == caller.id):
            raise not_found(f"No routed request has the id {quoted(request_id)}.")
        route = decided.route
        attempts = [record.event for record in records if isinstance(record.event, AttemptEnded)]
        last = attempts[-1] if attempts and attempts[-1].last else None
        answer = last if last and last.outcome == "answered" else None
        if last:
            status = "answered" if answer else "failed"
        elif all(candidate.skipped for candidate in route.candidates):
            status = "failed"
        else:
            status = "running" if records[0].position > self._started_at_position else "interrupted"
        finished = status in ("answered", "failed")
        return {
            "requestId": request_id,
            "at": iso(decided.now_ms),
            "requestedModel": decided.facts.model,
            "status": status,
            "summary": summary(route.candidates, attempts),
            "decision": {
                "comboUsed": route.combo,
                "strategy": route.strategy,
                "providerSelected": answer.provider if answer else None,
                "modelUsed": answer.model if answer else None,
                "score": None,
                "factors": [],
                "fallbacksTriggered": [
                    {"provider": attempt.provider, "model": attempt.model, "reason": attempt_cause(attempt)}
                    for attempt in attempts
                    if not attempt.last
                ],
                "costActual": total_usd(attempts) if finished else None,
                "costEstimated": any(attempt.estimated for attempt in attempts),
                "latencyActual": last.offset_ms + last.duration_ms if last else None,
            },
            "candidates": [_describe_candidate(candidate, attempts, finished) for candidate in route.candidates],
            "attempts": [_describe_attempt(attempt) for attempt in attempts],
            "replay": {
                "matches": await self._replays(decided),
                "recordedPolicyVersion": decided.policy_version,
                "policyVersion": POLICY_VERSION,
                "positions": asdict(decided.positions),
            },
        }

    async def _replays(self, decided: RouteDecided) -> bool:
        world = await self._router.world_at(decided.positions)
        try:
            return decide(world, decided.facts, decided.now_ms, decided.read) == decided.route
        except Refusal:
            return False


def total_usd(attempts: Sequence[AttemptEnded]) -> float | None:
    known = [attempt.nano_usd for attempt in attempts if attempt.nano_usd is not None]
    return to_usd(sum(known)) if len(known) == len(attempts) else None


def _describe_candidate(candidate: Candidate, attempts: list[AttemptEnded], finished: bool) -> dict[str, Any]:
    own = [each for each in attempts if (each.provider, each.model) == (candidate.provider, candidate.model)]
    attempt = own[-1] if own else None
    if candidate.skipped:
        verdict, reason = "skipped", skip_reason(candidate)
    elif attempt is None:
        verdict, reason = (
            ("not_tried", "the request ended before its turn") if finished else ("unknown", "no attempt has ended")
        )
    elif attempt.outcome == "unfit":
        verdict, reason = "skipped", f"it {attempt_cause(attempt)}"
    else:
        turn = "first in order that was available" if own[0] is attempts[0] else "next in order after a failure"
        probe = ", as a probe of its recovery" if candidate.probe else ""
        verdict, reason = (
            "chosen" if attempt.outcome == "answered" else "failed",
            f"{turn}{probe}; {attempt_cause(attempt)}",
        )
    return {"provider": candidate.provider, "model": candidate.model, "verdict": verdict, "reason": reason}


def _describe_attempt(attempt: AttemptEnded) -> dict[str, Any]:
    usage, rates = attempt.usage, attempt.rates
    return {
        "provider": attempt.provider,
        "model": attempt.model,
        "outcome": attempt.outcome,
        "cause": attempt_cause(attempt),
        "httpStatus": attempt.status,
        "dropped": () if attempt.outcome == "unfit" else attempt.dropped,
        "startedAfterMs": attempt.offset_ms,
        "firstOutputMs": attempt.first_output_ms,
        "durationMs": attempt.duration_ms,
        "tokens": {
            "prompt": usage.prompt,
            "completion": usage.output,
            "cached": usage.cache_read,
            "cacheWrite": usage.cache_write,
            "reasoning": usage.reasoning,
        },
        "estimated": attempt.estimated,
        "usdPerMillionTokens": rates
        and {
            "input": to_usd(rates.input),
            "output": to_usd(rates.output),
            "cacheRead": to_usd(rates.cache_read),
            "cacheWrite": to_usd(rates.cache_write),
        },
        "cost": to_usd(attempt.nano_usd),
    }
