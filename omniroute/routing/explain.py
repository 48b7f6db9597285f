"""Explains a request by rebuilding the states that its decision read, and deciding again."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from eventlog import EventLog, Record
from omniroute.access.callers import Caller
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.money import to_usd
from omniroute.base.turns import in_turns
from omniroute.compression.savings import Compressed
from omniroute.routing.book import describe_combo
from omniroute.routing.contest import Contest
from omniroute.routing.decision import POLICY_VERSION, Decision, Route, decide
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import JUDGE, Candidate
from omniroute.routing.router import Positions, RouteDecided, Router
from omniroute.routing.scoring import IF_UNKNOWN
from omniroute.routing.violations import Violated
from omniroute.routing.wording import attempt_cause, refusal_reason, skip_reason, summary, why_first
from omniroute.spend.attempts import UNCALLED, AttemptEnded, RequestFailed, ReservationLost


class Explainer:
    def __init__(self, log: EventLog, router: Router) -> None:
        self._log = log
        self._router = router
        self._started_at_position = log.position

    async def latest_request_id(self, caller: Caller) -> str:
        for limit in (8, 1000):
            events = [each.event for each in await self._log.read(stream="requests", newest_first=True, limit=limit)]
            routed = {each.request_id for each in events if isinstance(each, RouteDecided | AttemptEnded)}
            for each in events:
                refused = isinstance(each, RequestFailed) and each.request_id not in routed
                if (refused or isinstance(each, RouteDecided)) and may_see(caller, each):
                    return str(each.request_id)
        raise not_found('No request of yours is among the latest. Try `omniroute ask "Hello" -m MODEL`.')

    async def explain(self, request_id: str, caller: Caller) -> dict[str, Any]:
        records = await self._log.read(stream="requests", topic=request_id, limit=10_000)
        events = [record.event for record in records]
        attempts = [each for each in events if isinstance(each, AttemptEnded)]
        first = next((each for each in records if isinstance(each.event, RouteDecided | RequestFailed)), None)
        is_errand = first and isinstance(first.event, RequestFailed) and attempts  # A web search, say.
        if first is None or is_errand or not may_see(caller, first.event):
            raise not_found(
                f"No routed request has the id {quoted(request_id)}{', or it has expired' * bool(self._log.horizon)}."
            )
        guardrails = [each.describe() for each in events if isinstance(each, Violated)]
        if not isinstance(decided := first.event, RouteDecided):
            return {**_describe_refusal(first), "guardrails": guardrails}
        route, again = decided.route, await self._decide_again(decided)
        matches = again is not None and again.route == route
        scores = _scores(again.contest if again and matches else None)
        answer = next((attempt for attempt in attempts if attempt.final), None)
        failed = next((each for each in events if isinstance(each, RequestFailed)), None)
        finished = bool(answer or failed)
        return {
            "requestId": request_id,
            "at": iso(decided.now_ms),
            "requestedModel": decided.facts.model,
            "status": self.status(first, answer, failed),
            "summary": summary(route, attempts),
            "decision": {
                "comboUsed": route.combo,
                "strategy": route.strategy,
                "providerSelected": answer.provider if answer else None,
                "modelUsed": answer.model if answer else None,
                **scores.get(answer and (answer.provider, answer.model, answer.key), {"score": None, "factors": []}),
                "fallbacksTriggered": [
                    {"provider": attempt.provider, "model": attempt.model, "reason": attempt_cause(attempt)}
                    for attempt in fallbacks(attempts)
                ],
                "costActual": total_usd(attempts) if finished else None,
                "costEstimated": any(attempt.estimated for attempt in attempts),
                "costUnconfirmed": to_usd(
                    sum(each.reserved.nano_usd for each in events if isinstance(each, ReservationLost))
                    + sum(attempt.unconfirmed_nano_usd for attempt in attempts)
                ),
                "latencyActual": answer.offset_ms + answer.duration_ms if answer else failed and failed.duration_ms,
            },
            "candidates": [
                {**_describe_candidate(each, route, attempts, finished), "score": scores.get(each[:3], {}).get("score")}
                for each in route.candidates
            ],
            "attempts": [_describe_attempt(attempt) for attempt in attempts],
            "compression": next(
                (
                    {"mode": each.mode, "estimatedTokensSaved": each.tokens_saved}
                    for each in events
                    if isinstance(each, Compressed)
                ),
                None,
            ),
            "guardrails": guardrails,
            "replay": {
                "matches": matches,
                "recordedPolicyVersion": decided.policy_version,
                "policyVersion": POLICY_VERSION,
                "positions": decided.positions._asdict(),
            },
        }

    def status(self, first: Record[Any], answer: AttemptEnded | None, failed: RequestFailed | None) -> str:
        unfinished = "running" if first.position > self._started_at_position else "interrupted"
        return "answered" if answer else "failed" if failed else unfinished

    async def state_at(self, at_ms: int) -> dict[str, Any]:
        if (position := await self._log.position_at(at_ms)) < self._log.horizon:
            raise invalid("at", "lies further back than events are kept (retentionDays)")
        planner, health = await self._router.world_at(Positions(position, position, position))
        describe = partial(describe_combo, book=planner.book, roster=planner.roster)
        return {
            "at": iso(at_ms),
            "position": position,
            "combos": await in_turns(describe, planner.book.by_name.values()),
            "circuitBreakers": [health.describe_breaker(each.name, at_ms) for each in planner.roster.all()],
            "rateLimits": health.describe_rests(at_ms),
        }

    async def _decide_again(self, decided: RouteDecided) -> Decision | None:
        world = await self._router.world_at(decided.positions)
        try:
            return decide(world, decided.facts, decided.now_ms, decided.seed, decided.read)
        except Refusal:
            return None


def may_see(caller: Caller, event: RouteDecided | RequestFailed) -> bool:
    return caller.sees_everyone or event.caller_id == caller.id


def _describe_refusal(record: Record[RequestFailed]) -> dict[str, Any]:
    """In the shape of any explanation, for a request that never came to a decision."""
    failed = record.event
    return {
        "requestId": failed.request_id,
        "at": iso(record.at_ms - failed.duration_ms),
        "requestedModel": None,
        "status": "refused",
        "code": failed.code,
        "summary": refusal_reason(failed.code),
        "decision": {
            "comboUsed": failed.combo,
            **dict.fromkeys(("strategy", "providerSelected", "modelUsed", "score")),
            "factors": [],
            "fallbacksTriggered": [],
            "costActual": 0,
            "costEstimated": False,
            "costUnconfirmed": 0,
            "latencyActual": failed.duration_ms,
        },
        "candidates": [],
        "attempts": [],
        "compression": None,
        "replay": None,
    }


def fallbacks(attempts: Sequence[AttemptEnded]) -> list[AttemptEnded]:
    """Those that gave no answer, and were followed by another."""
    return [attempt for attempt in attempts[:-1] if attempt.outcome not in ("answered", "not_needed")]


def total_usd(attempts: Sequence[AttemptEnded]) -> float | None:
    known = [attempt.nano_usd for attempt in attempts if attempt.nano_usd is not None]
    return to_usd(sum(known)) if len(known) == len(attempts) else None


def _scores(contest: Contest | None) -> dict[object, dict[str, Any]]:
    """By provider, model and key. A value that is not known is `None`, and its contribution is the one assumed."""
    if contest is None or (scores := contest.scores) is None:
        return {}

    def factor(name: Any, value: float | None) -> dict[str, Any]:
        weight = scores.weights[name]
        contribution = weight * (IF_UNKNOWN.get(name, 0) if value is None else value)
        return {
            "name": name,
            "value": value and round(value, 4),
            "weight": round(weight, 4),
            "contribution": round(contribution, 4),
        }

    return {
        candidate[:3]: {
            "score": round(scores.totals[entrant], 4),
            "factors": [factor(name, values[entrant]) for name, values in scores.values.items()],
        }
        for entrant, candidate in enumerate(contest.of_entrants(contest.candidates))
    }


def _describe_candidate(
    candidate: Candidate, route: Route, attempts: list[AttemptEnded], finished: bool
) -> dict[str, Any]:
    own = [each for each in attempts if (each.provider, each.model, each.key) == candidate[:3]]
    if candidate.skipped:
        verdict, reason = "skipped", skip_reason(candidate)
    elif not own:
        verdict, reason = ("not_tried", "it was not needed") if finished else ("unknown", "no attempt has ended")
    elif own[-1].outcome in UNCALLED and not own[-1].final:
        verdict, reason = "skipped", f"it {attempt_cause(own[-1])}"
    else:
        seats = {each[:3] for each in route.candidates}  # The vision bridge's calls come first, and are no part of it.
        first = next(each for each in attempts if (each.provider, each.model, each.key) in seats)
        leads = own[0] is first or route.strategy in ENSEMBLES
        turn = (
            "the judge" if candidate.voice == JUDGE else why_first(route) if leads else "next in order after a failure"
        )
        verdict = "chosen" if own[-1].outcome in ("answered", "reused") else "failed"
        reason = f"{turn}{', as a probe of its recovery' * candidate.probe}; {attempt_cause(own[-1])}"
        reason = f"it {attempt_cause(own[-1])}" if own[0].outcome == "reused" else reason
    return {
        "provider": candidate.provider,
        "model": candidate.model,
        "key": candidate.key,
        "verdict": verdict,
        "reason": reason,
    }


def _describe_attempt(attempt: AttemptEnded) -> dict[str, Any]:
    usage, rates = attempt.usage, attempt.rates
    return {
        "provider": attempt.provider,
        "model": attempt.model,
        "key": attempt.key,
        "outcome": attempt.outcome,
        "cause": attempt_cause(attempt),
        "httpStatus": attempt.status,
        "dropped": () if attempt.outcome in UNCALLED else attempt.dropped,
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
