"""Totals of requests, tokens and cost over any window, at a cost that does not grow with the log."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from eventlog import EventLog, Projection, Record
from omniroute.access.callers import Caller
from omniroute.base.clock import DAY_MS, HOUR_MS, Clock, iso
from omniroute.base.money import to_usd
from omniroute.spend.attempts import AttemptEnded

Period = Literal["session", "day", "week", "month"]
WINDOW_MS = {"day": DAY_MS, "week": 7 * DAY_MS, "month": 30 * DAY_MS}

_KEY = {"start_ms": int, "caller_id": str, "combo": str, "provider": str, "model": str}
_SUMS = (
    "requests",
    "attempts",
    "answered",
    "failed",
    "prompt_tokens",
    "completion_tokens",
    "cached_tokens",
    "nano_usd",
    "priced",
    "unpriced",
    "estimated",
    "answered_ms",
    "request_ms",
)


def _totals_by(table: str, span_ms: int) -> Projection:
    def row(record: Record[AttemptEnded]) -> tuple[int | str, ...] | None:
        attempt, usage = record.event, record.event.usage
        answered, called = attempt.outcome == "answered", attempt.outcome != "unfit"
        if not called and not attempt.last:
            return None
        return (
            record.at_ms - record.at_ms % span_ms,
            attempt.caller_id,
            attempt.combo or "",
            attempt.provider,
            attempt.model,
            attempt.last,
            called,
            answered,
            not answered and attempt.outcome not in ("unfit", "caller_left", "daemon_stopped"),
            usage.prompt,
            usage.output,
            usage.cache_read,
            attempt.nano_usd or 0,
            attempt.rates is not None,
            attempt.nano_usd is None,
            attempt.estimated,
            attempt.duration_ms if answered else 0,
            attempt.offset_ms + attempt.duration_ms if attempt.last else 0,
            record.at_ms,
        )

    columns = {**_KEY, **dict.fromkeys(_SUMS, int), "last_at_ms": int}
    return Projection(table, 1, columns, key=list(_KEY), sums=_SUMS, rows={AttemptEnded: row})


PROJECTIONS = (_totals_by("usage_by_ms", 1), _totals_by("usage_by_hour", HOUR_MS))


class UsageBook:
    def __init__(self, log: EventLog, clock: Clock) -> None:
        self._log = log
        self._clock = clock
        self._started_ms = clock()

    async def report(self, period: Period, caller: Caller) -> dict[str, Any]:
        since_ms = self._started_ms if period == "session" else self._clock() - WINDOW_MS[period]
        rows = await self._totals(since_ms, caller, by=("provider", "model"))
        total = _add(rows)
        by_provider: dict[str, list[dict[str, Any]]] = {}
        for row in rows:
            by_provider.setdefault(row["provider"], []).append(row)
        return {
            "period": period,
            "since": iso(since_ms),
            "totalCost": _cost(total),
            "requestCount": total["requests"],
            "tokenCount": {
                "prompt": total["prompt_tokens"],
                "completion": total["completion_tokens"],
                "cached": total["cached_tokens"],
            },
            **_caveats(total),
            "byProvider": [{"provider": name, **_describe(_add(own))} for name, own in by_provider.items()],
            "byModel": [
                {
                    "model": f"{row['provider']}/{row['model']}",
                    "provider": row["provider"],
                    "rawModel": row["model"],
                    "lastUsed": iso(row["last_at_ms"]),
                    **_describe(row),
                }
                for row in rows
            ],
            "budget": {"limit": None, "remaining": None},
        }

    async def combo_metrics(self, caller: Caller) -> dict[str, dict[str, Any]]:
        """By combo name, over the last 30 days."""
        rows = await self._totals(self._clock() - WINDOW_MS["month"], caller, by=("combo",))
        return {
            row["combo"]: {
                "requestCount": row["requests"],
                "successRate": round(row["answered"] / row["requests"], 4),
                "avgLatencyMs": round(row["request_ms"] / row["requests"]),
                "totalCost": _cost(row),
                **_caveats(row),
            }
            for row in rows
            if row["requests"]
        }

    async def request_times(self, caller: Caller, since_ms: int, most: int) -> list[int]:
        """When the caller's latest requests ended, oldest first."""
        rows = await self._log.query(
            """SELECT start_ms, requests FROM usage_by_ms WHERE start_ms >= :since AND caller_id = :caller
               AND requests > 0 ORDER BY start_ms DESC LIMIT :most""",
            {"since": since_ms, "caller": caller.id, "most": most},
        )
        return [row["start_ms"] for row in reversed(rows) for _ in range(row["requests"])]

    async def _totals(self, since_ms: int, caller: Caller, *, by: Sequence[str]) -> list[dict[str, Any]]:
        """Whole hours come from their totals. Only the hour in which the window starts needs finer rows."""
        hour_ms = since_ms - since_ms % HOUR_MS
        sums = ", ".join(f"sum({name}) AS {name}" for name in _SUMS)
        return await self._log.query(
            f"""SELECT {", ".join(by)}, {sums}, max(last_at_ms) AS last_at_ms FROM (
                    SELECT * FROM usage_by_ms WHERE start_ms >= :since AND start_ms < :whole_from
                    UNION ALL SELECT * FROM usage_by_hour WHERE start_ms >= :whole_from
                ) AS spans WHERE :everyone OR caller_id = :caller
                GROUP BY {", ".join(by)} ORDER BY sum(nano_usd) DESC, {", ".join(by)}""",
            {
                "since": since_ms,
                "whole_from": hour_ms + HOUR_MS if await self._used_between(hour_ms, since_ms) else hour_ms,
                "everyone": caller.sees_everyone,
                "caller": caller.id,
            },
        )

    async def _used_between(self, start_ms: int, end_ms: int) -> bool:
        sql = "SELECT 1 FROM usage_by_ms WHERE start_ms >= :start AND start_ms < :end LIMIT 1"
        return bool(await self._log.query(sql, {"start": start_ms, "end": end_ms}))


def _add(rows: Iterable[dict[str, Any]]) -> dict[str, int]:
    rows = list(rows)
    return {name: sum(row[name] for row in rows) for name in _SUMS}


def _cost(total: dict[str, Any]) -> float | None:
    """The known part of the cost; `None` if no part is known."""
    return None if total["unpriced"] and not total["priced"] else to_usd(total["nano_usd"])


def _caveats(total: dict[str, Any]) -> dict[str, int]:
    return {"unpricedRequests": total["unpriced"], "estimatedRequests": total["estimated"]}


def _describe(total: dict[str, Any]) -> dict[str, Any]:
    judged = total["answered"] + total["failed"]
    return {
        "requests": total["attempts"],
        "promptTokens": total["prompt_tokens"],
        "completionTokens": total["completion_tokens"],
        "totalTokens": total["prompt_tokens"] + total["completion_tokens"],
        "avgLatencyMs": round(total["answered_ms"] / total["answered"]) if total["answered"] else None,
        "cost": _cost(total),
        "successRatePct": round(100 * total["answered"] / judged, 1) if judged else None,
        **_caveats(total),
    }
