"""The tables derived from attempts: one row each, their totals by the hour, and the open reservations."""

from operator import itemgetter
from typing import Any

from attrs import astuple

from eventlog import Cells, Projection, Record
from omniroute.base.clock import HOUR_MS
from omniroute.spend.attempts import FAILURES, UNCALLED, AttemptEnded, RequestFailed, ReservationLost, Reserved, Traits

SUBJECT = {"caller_id": str, "combo": str, "provider": str, "model": str, "key_name": str}
SUMS = (
    *("requests", "served", "errors", "fallbacks", "request_ms"),
    *("attempts", "answered", "failed", "answered_ms", "marked"),
    *("prompt_tokens", "completion_tokens", "cached_tokens", "written_tokens"),
    *("nano_usd", "saved_nano_usd", "unconfirmed_nano_usd", "priced", "unpriced", "estimated"),
)
_DETAILS = {"request_id": str, "outcome": str, "status": int, "first_output_ms": int, "written_1h_tokens": int}
_COLUMNS = {
    "start_ms": int,
    **SUBJECT,
    **dict.fromkeys(SUMS, int),
    "last_at_ms": int,
    "position": int,
    **_DETAILS,
    **dict.fromkeys(Traits._fields, int),
}
_HOURLY = 2 + len(SUBJECT) + len(SUMS)
"""How many of the columns the hourly table has too."""
_in_order = itemgetter(*_COLUMNS)
_BLANK = {name: kind() for name, kind in _COLUMNS.items()}


def _attempt_row(record: Record[AttemptEnded]) -> Cells:
    attempt, usage, rates = record.event, record.event.usage, record.event.rates
    answered, final = attempt.outcome == "answered", attempt.final
    return (
        *(record.at_ms, attempt.caller_id, attempt.combo or "", attempt.provider, attempt.model, attempt.key),
        *(final, final, 0, final and attempt.fell_back, (attempt.offset_ms + attempt.duration_ms) * final),
        *(attempt.outcome not in UNCALLED, answered, attempt.outcome in FAILURES, attempt.duration_ms * answered),
        attempt.cache_marked and answered,
        *(usage.prompt, usage.output, usage.cache_read, usage.cache_write),
        *(attempt.nano_usd or 0, rates.saving(usage) if rates else 0, attempt.unconfirmed_nano_usd),
        *(rates is not None, attempt.nano_usd is None, attempt.estimated),
        *(record.at_ms, record.position, attempt.request_id, attempt.outcome, attempt.status),
        *(attempt.first_output_ms, usage.cache_write_1h, *attempt.traits),
    )


def _sparse_row(record: Record[Any], at_ms: int, about: RequestFailed | Reserved, **cells: object) -> Cells:
    shared = {"request_id": about.request_id, "caller_id": about.caller_id, "combo": about.combo or ""}
    row: Cells = _in_order(
        _BLANK | shared | cells | {"start_ms": at_ms, "last_at_ms": at_ms, "position": record.position}
    )
    return row


def _failure_row(record: Record[RequestFailed]) -> Cells:
    failed = record.event
    errors = failed.code != "caller_left"
    return _sparse_row(record, record.at_ms, failed, requests=1, errors=errors, request_ms=failed.duration_ms)


def _lost_row(record: Record[ReservationLost]) -> Cells:
    lost = record.event.reserved
    target = {"provider": lost.provider, "model": lost.model, "key_name": lost.key}
    return _sparse_row(record, record.event.reserved_ms, lost, **target, unconfirmed_nano_usd=lost.nano_usd)


_ROWS: dict[type, Any] = {AttemptEnded: _attempt_row, RequestFailed: _failure_row, ReservationLost: _lost_row}


def _hourly_row(record: Record[Any]) -> Cells:
    at_ms, *cells = _ROWS[type(record.event)](record)[:_HOURLY]
    return at_ms - at_ms % HOUR_MS, *cells


_RESERVED = {"slot": int, "request_id": str, **SUBJECT, "nano_usd": int, "at_ms": int}


def _freed(slot: int | None) -> Cells | None:
    return None if slot is None else (slot,)


PROJECTIONS = (
    Projection("attempts", 1, _COLUMNS, key=["start_ms", "position"], rows=_ROWS),
    Projection(
        "usage_by_hour",
        2,
        dict(list(_COLUMNS.items())[:_HOURLY]),
        key=["start_ms", *SUBJECT],
        sums=SUMS,
        rows=dict.fromkeys(_ROWS, _hourly_row),
    ),
    Projection(
        "reservations",
        1,
        _RESERVED,
        key=["slot"],
        transient=True,
        rows={
            Reserved: lambda record: (*astuple(record.event), record.at_ms),
            AttemptEnded: lambda record: _freed(record.event.slot),
            ReservationLost: lambda record: _freed(record.event.reserved.slot),
        },
    ),
)
