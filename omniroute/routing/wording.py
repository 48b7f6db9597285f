"""The words for why a target was skipped or an attempt ended. The log holds only the classes."""

from omniroute.base.clock import iso
from omniroute.routing.decision import Candidate, Skip
from omniroute.spend.attempts import AttemptEnded, Outcome

_SKIPS: dict[Skip, str] = {
    "not_allowed": "the caller's key may not use it",
    "not_set_up": "its provider is not set up",
    "combo_off": "that combo is switched off",
    "breaker_open": "its provider's circuit breaker is open",
    "resting": "it is resting after a rate limit",
    "too_long": "the prompt is longer than its context window",
    "no_vision": "it takes no images",
    "no_tools": "it cannot call tools",
}
_OUTCOMES: dict[Outcome, str] = {
    "answered": "answered",
    "unfit": "was not called, because it cannot take",
    "unreachable": "could not be reached",
    "http_error": "answered with an error",
    "error_in_reply": "sent an error inside its reply",
    "invalid_reply": "sent a reply that cannot be read",
    "cut": "broke off its reply",
    "first_output_timeout": "gave no output in time",
    "idle_timeout": "fell silent in mid-reply",
    "deadline": "was still running at the request's deadline",
    "caller_left": "was cancelled because the caller left",
    "daemon_stopped": "was cancelled because the daemon stopped",
    "internal_error": "was given up after a fault in the daemon",
}


def skip_reason(candidate: Candidate) -> str:
    assert candidate.skipped is not None
    return _SKIPS[candidate.skipped] + (f" until {iso(candidate.until_ms)}" if candidate.until_ms else "")


def attempt_cause(attempt: AttemptEnded) -> str:
    status = f" (HTTP {attempt.status})" if attempt.status and attempt.status >= 300 else ""
    return _OUTCOMES[attempt.outcome] + (f" {attempt.dropped[0]}" if attempt.outcome == "unfit" else status)


def summary(candidates: tuple[Candidate, ...], attempts: list[AttemptEnded]) -> str:
    """The route in one line, up to the target at which it ended."""
    tried = {(attempt.provider, attempt.model): attempt for attempt in attempts}
    parts = []
    for candidate in candidates:
        if candidate.skipped:
            parts.append(f"{candidate.target} was skipped: {skip_reason(candidate)}")
        elif attempt := tried.get((candidate.provider, candidate.model)):
            parts.append(f"{candidate.target} {attempt_cause(attempt)}")
            if attempt.last:
                break
    return "; ".join(parts if len(parts) <= 40 else [*parts[:20], f"{len(parts) - 39} more", *parts[-19:]])
