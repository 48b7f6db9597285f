"""The latest requests, one line each."""

from typing import Any

from eventlog import EventLog, Record
from omniroute.access.callers import Caller
from omniroute.base.clock import iso
from omniroute.routing.explain import Explainer, fallbacks, may_see, total_usd
from omniroute.routing.router import RouteDecided
from omniroute.routing.wording import attempt_cause
from omniroute.spend.attempts import AttemptEnded, RequestFailed

EVENTS_PER_REQUEST = 6


async def recent(log: EventLog, explainer: Explainer, caller: Caller, limit: int, before: int | None) -> dict[str, Any]:
    """By when they began. A page reads a fixed number of events, so it may be short or empty and have a next one."""
    most = limit * EVENTS_PER_REQUEST
    window = await log.read(stream="requests", upto=before and before - 1, limit=most, newest_first=True)
    found: list[dict[str, Any]] = []
    for record in window:
        if isinstance(event := record.event, RouteDecided | RequestFailed) and may_see(caller, event):
            story = await log.read(stream="requests", topic=event.request_id, limit=10_000)
            if line := _line(record, story, explainer):
                found.append(line)
        if len(found) == limit:
            return {"requests": found, "next": record.position}
    return {"requests": found, "next": window[-1].position if len(window) == most else None}


def _line(first: Record[Any], story: list[Record[Any]], explainer: Explainer) -> dict[str, Any] | None:
    """A failure counts only for a request that was refused before it was routed."""
    events, routed = [each.event for each in story], isinstance(first.event, RouteDecided)
    if not routed and any(isinstance(each, RouteDecided | AttemptEnded) for each in events):
        return None
    attempts = [each for each in events if isinstance(each, AttemptEnded)]
    answer = next((each for each in attempts if each.final), None)
    failed = next((each for each in events if isinstance(each, RequestFailed)), None)
    return {
        "requestId": first.event.request_id,
        "at": iso(first.at_ms),
        "apiKeyId": first.event.caller_id,
        "requestedModel": first.event.facts.model if routed else None,
        "status": explainer.status(first, answer, failed) if routed else "refused",
        "answeredBy": answer and f"{answer.provider}/{answer.model}",
        "cause": attempt_cause(attempts[-1]) if failed and attempts else None if routed else first.event.code,
        "fallbacks": len(fallbacks(attempts)),
        "durationMs": answer.offset_ms + answer.duration_ms if answer else failed and failed.duration_ms,
        "cost": total_usd(attempts) if answer or failed else None,
    }
