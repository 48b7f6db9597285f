"""What compression has saved. Tokens are estimated at four bytes each, but usage is the providers' own."""

from typing import Any, Literal

from attrs import frozen

from eventlog import Cells, EventLog, Projection, Record, event
from omniroute.access.callers import Caller
from omniroute.base.clock import DAY_MS, HOUR_MS, Clock, iso
from omniroute.base.money import to_usd
from omniroute.wire.reply import Usage

Since = Literal["24h", "7d", "30d", "all"]
ENGINES = ("rtk", "caveman", "accessibility")
_DAYS = {"24h": 1, "7d": 7, "30d": 30}
Row = dict[str, Any]


@event("requests", "compressed", topic="request_id")
@frozen
class Compressed:
    """It comes with the answer, whose usage it repeats if the provider reported any."""

    request_id: str
    caller_id: str
    provider: str
    mode: str
    pipeline_id: str
    tokens_before: int
    tokens_saved: dict[str, int]
    """By engine."""
    duration_us: int
    failures: int
    usage: Usage | None
    saved_nano_usd: int | None


EVENTS = (Compressed,)
_KEY = {"start_ms": int, "caller_id": str, "provider": str, "mode": str, "pipeline_id": str}
_SUMS = (
    *("requests", "compressed", "before", "saved", "duration_us", "failures", "receipts", "priced", "saved_nano_usd"),
    *("prompt", "completion", "cache_read", "cache_write"),
    *(f"{engine}_{what}" for engine in ENGINES for what in ("count", "before", "saved")),
)


def _row(record: Record[Compressed]) -> Cells:
    done, usage, saved = record.event, record.event.usage or Usage(), record.event.tokens_saved
    by_engine = [(engine in saved, done.tokens_before * (engine in saved), saved.get(engine, 0)) for engine in ENGINES]
    return (
        *(record.at_ms - record.at_ms % HOUR_MS, done.caller_id, done.provider, done.mode, done.pipeline_id),
        *(1, bool(saved), done.tokens_before, sum(saved.values()), done.duration_us, done.failures),
        *(done.usage is not None, done.saved_nano_usd is not None, done.saved_nano_usd or 0),
        *(usage.prompt, usage.output, usage.cache_read, usage.cache_write),
        *(cell for cells in by_engine for cell in cells),
    )


PROJECTIONS = (
    Projection(
        "compression_by_hour", 1, _KEY | dict.fromkeys(_SUMS, int), key=list(_KEY), sums=_SUMS, rows={Compressed: _row}
    ),
)


@frozen
class Savings:
    _log: EventLog
    _clock: Clock

    async def summary(self, since: Since, caller: Caller) -> dict[str, Any]:
        """In whole hours."""
        this_hour = self._clock() - self._clock() % HOUR_MS
        first_hour = this_hour - DAY_MS + HOUR_MS
        rows = await self._log.query(
            f"""SELECT max(start_ms, :first - 1) AS hour, provider, mode, pipeline_id,
                {", ".join(f"sum({name}) AS {name}" for name in _SUMS)} FROM compression_by_hour
                WHERE start_ms > :since AND (:everyone OR caller_id = :caller) GROUP BY 1, 2, 3, 4""",
            {
                "first": first_hour,
                "since": this_hour - _DAYS[since] * DAY_MS if since in _DAYS else -1,
                "everyone": caller.sees_everyone,
                "caller": caller.id,
            },
        )
        total = _added(rows)

        def by(column: str) -> dict[str, Any]:
            groups = {
                name: _added([row for row in rows if row[column] == name])
                for name in {row[column] for row in rows} - {""}
            }
            return {
                name: _figures(own["compressed"], own["saved"], own["before"]) for name, own in sorted(groups.items())
            }

        hours = {
            hour: _added([row for row in rows if row["hour"] == hour])
            for hour in range(first_hour, this_hour + 1, HOUR_MS)
        }
        engines = {name: [total[f"{name}_{what}"] for what in ("count", "saved", "before")] for name in ENGINES}
        return {
            "totalRequests": total["requests"],
            "compressedRequests": total["compressed"],
            "totalTokensSaved": total["saved"],
            "tokensEstimated": True,
            "avgSavingsPct": _figures(0, total["saved"], total["before"])["avgSavingsPct"],
            "avgDurationMs": round(total["duration_us"] / total["requests"] / 1000, 2) if rows else None,
            "byMode": by("mode"),
            "byEngine": {name: _figures(*own) for name, own in engines.items() if own[0]},
            "byCompressionCombo": by("pipeline_id"),
            "byProvider": by("provider"),
            "last24h": [
                {"hour": iso(hour).replace(".000", ""), "count": own["compressed"], "tokensSaved": own["saved"]}
                for hour, own in hours.items()
            ],
            "validationFallbacks": total["failures"],
            "realUsage": {
                "requestsWithReceipts": total["receipts"],
                "promptTokens": total["prompt"],
                "completionTokens": total["completion"],
                "totalTokens": total["prompt"] + total["completion"],
                "cacheReadTokens": total["cache_read"],
                "cacheWriteTokens": total["cache_write"],
                "estimatedUsdSaved": to_usd(total["saved_nano_usd"]) if total["priced"] else None,
                "bySource": {"provider": total["receipts"]},
            },
        }


def _added(rows: list[Row]) -> Row:
    return {name: sum(row[name] for row in rows) for name in _SUMS}


def _figures(count: int, saved: int, before: int) -> Row:
    return {"count": count, "tokensSaved": saved, "avgSavingsPct": round(100 * saved / before, 1) if before else None}
