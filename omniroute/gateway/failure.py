"""The one error that stands for a request in which no target answered."""

from collections.abc import Callable, Sequence
from math import ceil

from omniroute.base.errors import Refusal
from omniroute.gateway.attempt import Attempt
from omniroute.routing.decision import Facts, Route
from omniroute.routing.health import HealthBoard
from omniroute.routing.wording import attempt_cause, skip_reason
from omniroute.spend.attempts import AttemptEnded
from omniroute.wire.remedies import is_overflow

MAX_QUOTED_CHARS = 600
MAX_LISTED_SKIPS = 10
_CALLERS_FAULT = (400, 404, 413, 422)
"""Statuses that pass through. A provider's 401, 402 or 403 is about our key for it, not about the caller's."""
_UNFIT = ("too_long", "no_vision", "no_tools")
_TIMEOUTS = ("first_output_timeout", "idle_timeout", "deadline")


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
            "message": scrub(attempt.error.message)[:MAX_QUOTED_CHARS],
        }
        for attempt, ended in tried
    ]
    causes = [
        f"{each['provider']}/{each['model']} {each['cause']}" + (f": {each['message']}" if each["message"] else "")
        for each in attempts
    ]
    causes += [f"{each.target} was skipped: {skip_reason(each)}" for each in skipped[:MAX_LISTED_SKIPS]]
    waits_ms = [each.until_ms - now_ms for each in skipped if each.until_ms]
    unfit = len(tried) - len(tried := [(attempt, ended) for attempt, ended in tried if ended.outcome != "unfit"])
    unfit += sum(each.skipped in _UNFIT for each in skipped)
    overflowed = any(each.skipped == "too_long" for each in skipped)
    message = "No complete answer: " + "; ".join(causes)
    statuses = {ended.status for _, ended in tried} | {
        429 if each.skipped == "resting" else 503 for each in skipped if each.until_ms
    }
    if statuses == {429}:
        status, code = 429, "rate_limit_exceeded"
        rests = (health.rests.get(f"{ended.provider}/{ended.model}") for _, ended in tried)
        waits_ms += [rest.until_ms - now_ms for rest in rests if rest]
    elif unfit and not statuses:
        status, code = 400, "context_length_exceeded" if overflowed else "unsupported_request"
        message = "No target can take this request: " + "; ".join(causes)
        if overflowed:
            message = f"prompt is too long: over {facts.prompt_tokens} tokens by estimate. {message}"
    elif not tried:
        status, code = 503, "no_target_available"
    elif statuses <= set(_CALLERS_FAULT):
        status = tried[0][1].status if len(statuses) == 1 and tried[0][1].status else 400
        code = scrub(tried[0][0].error.code or "provider_refused")
        if status != 404 and any(is_overflow(attempt.error.message) for attempt, _ in tried):
            status, code = 400, "context_length_exceeded"
    elif all(ended.outcome in _TIMEOUTS for _, ended in tried):
        status, code = 504, "provider_timeout"
    else:
        status, code = 502, "provider_error"
    return Refusal(
        status,
        code,
        message,
        retry_after_s=max(1, ceil(min(waits_ms) / 1000)) if waits_ms and status in (429, 503) else None,
        details={"attempts": attempts},
    )
