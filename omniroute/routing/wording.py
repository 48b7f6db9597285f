"""The words for why a target was skipped or an attempt ended. The log holds only the classes."""

from omniroute.base.clock import iso
from omniroute.providers.roster import FIRST_KEY
from omniroute.routing.decision import Route
from omniroute.routing.options import ENSEMBLES
from omniroute.routing.plan import Candidate, Skip
from omniroute.routing.strategies import IN_ORDER, STRATEGIES
from omniroute.spend.attempts import AttemptEnded, Outcome

_SKIPS: dict[Skip, str] = {
    "not_allowed": "the caller's key may not use it",
    "not_set_up": "its provider is not set up",
    "no_key": "its provider has no key for it that is switched on",
    "key_refused": "it is resting after the provider refused our key",
    "combo_off": "that combo is switched off",
    "breaker_open": "its provider's circuit breaker is open",
    "resting": "it is resting after a rate limit",
    "too_long": "the prompt is longer than its context window",
    "no_vision": "it takes no images",
    "no_tools": "it cannot call tools",
}
_OUTCOMES: dict[Outcome, str] = {
    "answered": "answered",
    "unfit": "was not called, because it cannot take {}",
    "over_budget": "was not called, because it would pass {}",
    "unpriced": "was not called, because its price is unknown and {} is a hard limit",
    "busy": "was not called, because its queue took too long",
    "reused": "had answered already, so that answer was sent",
    "not_needed": "was cancelled because the panel had closed",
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
_LEADS = {
    "conversation": "it holds this conversation's prompt cache",
    "role": "it is marked as good at the request's role",
    "exploring": "picked at random, since little is measured of it",
}
_REFUSALS = {
    "SECURITY_001": "a guardrail took it for a prompt injection",
    "guardrail_failed": "a guardrail failed",
    "model_not_found": "it named no model or combo that is set up",
    "model_not_allowed": "its key may not use that model",
    "plugin_failed": "a plugin failed",
    "plugin_blocked": "a plugin blocked it",
}


def refusal_reason(code: str) -> str:
    return f"Refused before routing: {_REFUSALS[code]}" if code in _REFUSALS else f"Refused before routing ({code})"


def skip_reason(candidate: Candidate) -> str:
    assert candidate.skipped is not None
    return _SKIPS[candidate.skipped] + (f" until {iso(candidate.until_ms)}" if candidate.until_ms else "")


def attempt_cause(attempt: AttemptEnded) -> str:
    status = f" (HTTP {attempt.status})" if attempt.status and attempt.status >= 300 else ""
    return _OUTCOMES[attempt.outcome].format(*attempt.dropped) + status


def name_of(each: Candidate | AttemptEnded) -> str:
    return f"{each.provider}/{each.model}" + (f" (key {each.key})" if each.key not in ("", FIRST_KEY) else "")


def why_first(route: Route) -> str:
    return _LEADS.get(route.lead) or STRATEGIES.get(route.strategy or "", IN_ORDER).why_first


def summary(route: Route, attempts: list[AttemptEnded]) -> str:
    """The route in one line, up to the target at which it ended."""
    if route.strategy in ENSEMBLES:
        return "; ".join(f"{name_of(attempt)} {attempt_cause(attempt)}" for attempt in attempts[:40])
    tried = {(attempt.provider, attempt.model, attempt.key): attempt for attempt in attempts}
    parts = []
    for candidate in route.candidates:
        if candidate.skipped:
            parts.append(f"{name_of(candidate)} was skipped: {skip_reason(candidate)}")
        elif attempt := tried.get(candidate[:3]):
            parts.append(f"{name_of(candidate)} {attempt_cause(attempt)}")
            if attempt.final:
                break
    return "; ".join(parts if len(parts) <= 40 else [*parts[:20], f"{len(parts) - 39} more", *parts[-19:]])
