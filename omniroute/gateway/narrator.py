"""Tells of requests and breakers at log level info. It follows the event log, so no request waits for it."""

import logging
from collections.abc import Iterable
from typing import Any, NoReturn

import trio

from eventlog import EventLog, Record
from omniroute.base.money import to_usd
from omniroute.routing.health import BreakerChanged
from omniroute.spend.attempts import AttemptEnded, RequestFailed

logger = logging.getLogger(__name__)

GATHER_S = 0.1


async def narrate(log: EventLog, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
    position = log.position
    task_status.started()
    if not logger.isEnabledFor(logging.INFO):
        await trio.sleep_forever()
    try:
        while True:
            _tell(page := await log.follow(position))
            position = page[-1].position
            await trio.sleep(GATHER_S if len(page) < 50 else 0)
    except trio.Cancelled:
        with trio.move_on_after(2, shield=True):  # The requests that ended just before a stop.
            async for page in log.pages(after=position):
                _tell(page)
        raise


def _tell(records: Iterable[Record[Any]]) -> None:
    for record in records:
        if line := _line(record):
            level, message, fields = line
            logger.log(level, message, extra={"fields": fields, "at_s": record.at_ms / 1000})


def _line(record: Record[Any]) -> tuple[int, str, dict[str, object]] | None:
    match event := record.event:
        case AttemptEnded():
            fields = _subject(event) | {"provider": event.provider, "model": event.model, "outcome": event.outcome}
            fields |= {"status": event.status, "durationMs": event.duration_ms + event.offset_ms * event.final}
            fields |= {"promptTokens": event.usage.prompt, "completionTokens": event.usage.output}
            fields |= {"costUsd": to_usd(event.nano_usd), "estimated": event.estimated, "fellBack": event.fell_back}
            return (logging.INFO, "request ended", fields) if event.final else (logging.DEBUG, "attempt ended", fields)
        case RequestFailed():
            return (
                logging.INFO,
                "request failed",
                _subject(event) | {"outcome": event.code, "durationMs": event.duration_ms},
            )
        case BreakerChanged(provider, breaker):
            state, failures = (breaker.state(record.at_ms), breaker.failures) if breaker else ("CLOSED", 0)
            return logging.INFO, "breaker changed", {"provider": provider, "state": state, "failures": failures}
    return None


def _subject(event: AttemptEnded | RequestFailed) -> dict[str, object]:
    return {"requestId": event.request_id, "caller": event.caller_id, "combo": event.combo}
