"""The record of hook runs. A plugin's own words may quote a prompt, so they stay in memory."""

from typing import Any

from attrs import Factory, frozen

from eventlog import Cells, EventLog, Projection, Record, event
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal
from omniroute.base.lru import SizedLru

MESSAGES_BYTES = 1 << 20


@event("plugin_runs", "ran")
@frozen
class HookRan:
    plugin: str
    hook: str
    request_id: str | None
    duration_us: int
    error_code: str | None


def _run_row(record: Record[HookRan]) -> Cells:
    ran = record.event
    return record.position, record.at_ms, ran.plugin, ran.hook, ran.duration_us, ran.error_code


def _total_row(record: Record[HookRan]) -> Cells:
    return record.event.plugin, 1, record.event.error_code is not None, record.event.duration_us


EVENTS = (HookRan,)
_RUN = {"position": int, "at_ms": int, "plugin": str, "hook": str, "duration_us": int, "error_code": str}
_SUMS = {"calls": int, "failures": int, "duration_us": int}
PROJECTIONS = (
    Projection("plugin_runs", 1, _RUN, key=["position"], rows={HookRan: _run_row}, indexes=[["plugin"]]),
    Projection("plugin_totals", 1, {"plugin": str, **_SUMS}, ["plugin"], {HookRan: _total_row}, sums=list(_SUMS)),
)


@frozen
class HookRuns:
    _log: EventLog
    _messages: SizedLru[int, str] = Factory(lambda: SizedLru(MESSAGES_BYTES))

    async def record(self, ran: HookRan, fault: Refusal | None) -> None:
        [record] = await self._log.append([ran])
        if fault:
            self._messages.put(record.position, fault.message, len(fault.message) + 200)

    async def of(self, plugin: str, limit: int, *, with_words: bool) -> list[dict[str, Any]]:
        rows = await self._log.query(
            "SELECT * FROM plugin_runs WHERE plugin = :plugin ORDER BY position DESC LIMIT :limit",
            {"plugin": plugin, "limit": limit},
        )
        return [
            {
                "pluginName": plugin,
                "hook": row["hook"],
                "durationMs": row["duration_us"] / 1000,
                "success": row["error_code"] is None,
                "errorMessage": (with_words and self._messages.get(row["position"])) or row["error_code"],
                "createdAt": iso(row["at_ms"]),
            }
            for row in rows
        ]

    async def totals(self, limit: int) -> list[dict[str, Any]]:
        return await self._log.query(
            """SELECT plugin AS pluginName, calls AS totalCalls, calls - failures AS successCount,
                      failures AS failureCount, round(duration_us / 1000.0 / calls, 3) AS avgDurationMs
               FROM plugin_totals ORDER BY plugin LIMIT :limit""",
            {"limit": limit},
        )
