"""The record of every tool call and guardrail violation: sizes, classes and keyed hashes, never content."""

import json
from typing import Any

from attrs import frozen

from eventlog import Cells, EventLog, Projection, Record, event
from omniroute.base.clock import DAY_MS, HOUR_MS, Clock, moment
from omniroute.routing.violations import Violated


@event("tools", "called")
@frozen
class ToolCalled:
    tool: str
    caller_id: str
    input_hash: str | None
    output_summary: str | None
    duration_ms: int
    error_code: str | None
    slot: int | None = None


@event("tools", "began")
@frozen
class ToolBegan:
    """Comes before a call that may change something, so that a crash cannot leave it out of the audit."""

    tool: str
    caller_id: str
    input_hash: str | None
    slot: int
    """Unique among running calls, and then used again, which keeps their table small."""


EVENTS = (ToolCalled, ToolBegan)


def _sql_time(at_ms: int) -> str:
    return moment(at_ms).isoformat(" ", "seconds")[:19]


def _as_call(event: ToolCalled | Violated) -> ToolCalled:
    if isinstance(event, ToolCalled):
        return event
    summary = json.dumps({"requestId": event.request_id, "action": event.action, "counts": event.counts})
    code = "SECURITY_001" if event.action == "blocked" else None
    return ToolCalled(f"guardrail:{event.guardrail}", event.caller_id, None, summary, 0, code)


def _audit_row(record: Record[Any]) -> tuple[int | str | None, ...]:
    call = _as_call(record.event)
    outcome = (call.error_code is None, call.error_code, _sql_time(record.at_ms))
    return record.position, call.tool, call.input_hash, call.output_summary, call.duration_ms, call.caller_id, *outcome


def _hourly_row(record: Record[Any]) -> tuple[int | str, ...]:
    call = _as_call(record.event)
    return (
        record.at_ms - record.at_ms % HOUR_MS,
        call.tool,
        call.caller_id,
        call.error_code is None,
        1,
        call.duration_ms,
    )


def _running_row(record: Record[ToolBegan]) -> Cells:
    return record.event.slot, record.event.tool, record.event.caller_id, record.event.input_hash


def _freed_row(record: Record[ToolCalled]) -> Cells | None:
    return None if record.event.slot is None else (record.event.slot,)


_COLUMNS = {
    "id": int,
    "tool_name": str,
    "input_hash": str,
    "output_summary": str,
    "duration_ms": int,
    "api_key_id": str,
    "success": int,
    "error_code": str,
    "created_at": str,
}
_HOURLY_KEY = {"start_ms": int, "tool_name": str, "api_key_id": str, "success": int}
PROJECTIONS = (
    Projection(
        "running_tool_calls",
        1,
        {"slot": int, "tool": str, "caller_id": str, "input_hash": str},
        key=["slot"],
        transient=True,
        rows={ToolBegan: _running_row, ToolCalled: _freed_row},
    ),
    Projection(
        "mcp_tool_audit",
        2,
        _COLUMNS,
        key=["id"],
        rows={ToolCalled: _audit_row, Violated: _audit_row},
        indexes=[["tool_name"], ["api_key_id"], ["created_at"]],
    ),
    Projection(
        "tool_calls_by_hour",
        2,
        {**_HOURLY_KEY, "calls": int, "duration_ms": int},
        key=list(_HOURLY_KEY),
        rows={ToolCalled: _hourly_row, Violated: _hourly_row},
        sums=["calls", "duration_ms"],
    ),
)


@frozen
class AuditBook:
    _log: EventLog
    _clock: Clock

    async def close_interrupted(self) -> None:
        """Call it at a start. How long such a call ran is not known, and counts as 0."""
        rows = await self._log.query("SELECT * FROM running_tool_calls", {})
        if rows:
            ending: dict[str, Any] = {"output_summary": None, "duration_ms": 0, "error_code": "interrupted"}
            await self._log.append([ToolCalled(**row, **ending) for row in rows])

    async def entries(
        self, *, limit: int, offset: int = 0, tool: str | None = None, key: str | None = None, ok: bool | None = None
    ) -> dict[str, Any]:
        """Newest first."""
        filters = {"tool_name": tool, "api_key_id": key, "success": ok}
        where = " AND ".join(f"{name} = :{name}" for name, value in filters.items() if value is not None) or "1"
        rows = await self._log.query(
            f"""SELECT id, tool_name AS toolName, input_hash AS inputHash, output_summary AS outputSummary,
                       duration_ms AS durationMs, api_key_id AS apiKeyId, success, error_code AS errorCode,
                       created_at AS createdAt
                FROM mcp_tool_audit WHERE {where} ORDER BY id DESC LIMIT :limit OFFSET :offset""",
            {**filters, "limit": limit, "offset": offset},
        )
        [count] = await self._log.query(
            f"""SELECT total(calls) AS calls FROM tool_calls_by_hour WHERE {where}
                AND start_ms > (SELECT strftime('%s', min(created_at)) FROM mcp_tool_audit) * 1000 - {HOUR_MS}""",
            filters,
        )
        entries = [{**row, "success": bool(row["success"])} for row in rows]
        return {"entries": entries, "total": int(count["calls"]), "limit": limit, "offset": offset}

    async def stats(self) -> dict[str, Any]:
        """Of the last 24 hours: whole hours from their totals, and the rest from single rows."""
        since_ms = self._clock() - DAY_MS
        whole_from_ms = since_ms - since_ms % HOUR_MS + HOUR_MS
        rows = await self._log.query(
            """SELECT tool_name, sum(calls) AS calls, sum(calls * success) AS ok, sum(duration_ms) AS duration_ms FROM (
                   SELECT tool_name, calls, success, duration_ms FROM tool_calls_by_hour WHERE start_ms >= :whole_ms
                   UNION ALL SELECT tool_name, 1, success, duration_ms FROM mcp_tool_audit
                   WHERE created_at >= :since AND created_at < :whole
               ) AS spans WHERE tool_name NOT LIKE 'guardrail:%' GROUP BY tool_name ORDER BY 2 DESC, tool_name""",
            {"whole_ms": whole_from_ms, "since": _sql_time(since_ms), "whole": _sql_time(whole_from_ms)},
        )
        calls, ok, duration_ms = (sum(row[name] for row in rows) for name in ("calls", "ok", "duration_ms"))
        return {
            "totalCalls": calls,
            "successRate": round(ok / calls, 4) if calls else 0,
            "avgDurationMs": round(duration_ms / calls, 2) if calls else 0,
            "topTools": [{"tool": row["tool_name"], "count": row["calls"]} for row in rows[:10]],
        }
