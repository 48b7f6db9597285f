"""The one error that stands for a request in which no target answered."""

from collections.abc import Callable, Sequence
from math import ceil

from omniroute.base.errors import Refusal
from omniroute.gateway.attempt import Attempt
from omniroute.routing.contest import Facts
from omniroute.routing.decision import Route
from omniroute.routing.health import HealthBoard
from omniroute.routing.plan import Candidate
from omniroute.routing.wording import attempt_cause, name_of, skip_reason
from omniroute.spend.attempts import UNCALLED, AttemptEnded, Outcome
from omniroute.wire.remedies import is_overflow

MAX_QUOTED_CHARS = 600
MAX_LISTED = 30
_CALLERS_FAULT = (400, 404, 413, 422)
"""Statuses that pass through. A provider's 401, 402 or 403 is about our key for it, not about the caller's."""
_UNFIT = ("too_long", "no_vision", "no_tools")
_AS_STATUS: dict[str | None, int] = {"resting": 429, "busy": 429, "breaker_open": 503}
_TIMEOUTS = ("first_output_timeout", "idle_timeout", "deadline", "not_needed")


def no_answer(
    route: Route,
    facts: Facts,
    tried: Sequence[tuple[Attempt, AttemptEnded]],
    health: HealthBoard,
    now_ms: int,
    scrub: Callable[[str], str],
) -> Refusal:
    skipped = [candidate for candidate in route.candidates if candidate.skipped]
    attempts = [
        {
            "provider": ended.provider,
            "model": ended.model,
            "status": ended.status,
            "cause": attempt_cause(ended),
            "message": scrub((attempt.refusal or attempt.error).message)[:MAX_QUOTED_CHARS],
        }
        for attempt, ended in tried
    ]
    causes = [
        f"{name_of(ended)} {each['cause']}" + (f": {each['message']}" if each["message"] else "")
        for (_, ended), each in zip(tried[:MAX_LISTED], attempts, strict=False)
    ]
    causes += [f"{name_of(each)} was skipped: {skip_reason(each)}" for each in skipped[:MAX_LISTED]]
    failed = [attempt for attempt, _ in tried if attempt.outcome not in (*UNCALLED, "answered")]
    if not failed and (refusals := [attempt.refusal for attempt, _ in tried if attempt.refusal]):
        own = max(refusals, key=lambda refusal: refusal.status)
        message = "Stopped by a budget: " + "; ".join(causes)
        return Refusal(own.status, own.code, message, retry_after_s=own.retry_after_s, details={"attempts": attempts})
    status, code = _status(failed, skipped, {attempt.outcome for attempt, _ in tried})
    message = (
        "No target can take this request: " if status == 400 and not failed else "No complete answer: "
    ) + "; ".join(causes)
    if code == "context_length_exceeded" and not failed:
        message = f"prompt is too long: over {facts.prompt_tokens} tokens by estimate. {message}"
    rests = [rest for attempt in failed if (rest := health.rests.get(attempt.candidate.seat))]
    ends_ms = [each.until_ms for each in skipped if each.until_ms] + [rest.until_ms for rest in rests]
    retry_after_s = max(1, ceil((min(ends_ms) - now_ms) / 1000)) if ends_ms and status in (429, 503) else None
    return Refusal(status, scrub(code), message, retry_after_s=retry_after_s, details={"attempts": attempts})


def _status(failed: list[Attempt], skipped: list[Candidate], outcomes: set[Outcome | None]) -> tuple[int, str]:
    reasons = {each.skipped for each in skipped}
    statuses = {attempt.status for attempt in failed} | {
        _AS_STATUS[each] for each in (*reasons, *outcomes) if each in _AS_STATUS
    }
    if statuses == {429}:
        return 429, "rate_limit_exceeded"
    if not statuses and ("unfit" in outcomes or reasons.intersection(_UNFIT)):
        return 400, "context_length_exceeded" if "too_long" in reasons else "unsupported_request"
    if not failed:
        return 503, "no_target_available"
    if statuses <= set(_CALLERS_FAULT):
        status = failed[0].status if len(statuses) == 1 and failed[0].status else 400
        if status != 404 and any(is_overflow(attempt.error.message) for attempt in failed):
            return 400, "context_length_exceeded"
        return status, failed[0].error.code or "provider_refused"
    return (
        (504, "provider_timeout")
        if all(attempt.outcome in _TIMEOUTS for attempt in failed)
        else (502, "provider_error")
    )
