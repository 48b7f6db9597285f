"""Totals of requests, tokens and cost over any window, at a cost that does not grow with the log."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from attrs import frozen

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.base.clock import HOUR_MS
from omniroute.spend.tables import SUMS

Totals = dict[str, Any]
FOR_EVER_MS = 10**9 * HOUR_MS
PAGE_ROWS = 500
_MONEY = ("nano_usd", "unconfirmed_nano_usd")
_SPANS = (
    ("attempts", "since", "whole_from"),
    ("usage_by_hour", "whole_from", "whole_until"),
    ("attempts", "whole_until", "until"),
)


@frozen
class UsageBook:
    _log: EventLog

    async def totals(
        self, since_ms: int, viewer: Caller, *, by: Sequence[str] = (), until_ms: int = FOR_EVER_MS, **only: str
    ) -> list[Totals]:
        """Of what the viewer may see, dearest first. `only` gives the values that columns must have."""
        only |= {} if viewer.sees_everyone else {"caller_id": viewer.id}
        rows = await self._log.query(*await self._totals_query(since_ms, until_ms, only, by, SUMS))
        return [row for row in rows if row["last_at_ms"] is not None]

    async def spent(self, since_ms: int, caller_id: str | None) -> Totals:
        """Exactly as of the log's position on return. Commits wait for it, so it adds up the money alone."""
        only = {} if caller_id is None else {"caller_id": caller_id}
        [row] = await self._log.query_at_rest(*await self._totals_query(since_ms, FOR_EVER_MS, only, (), _MONEY))
        return {name: row[name] or 0 for name in _MONEY}

    async def request_times(self, caller: Caller, since_ms: int, most: int) -> list[int]:
        """When the caller's latest requests that reached a target ended, oldest first."""
        rows = await self._log.query(
            """SELECT max(start_ms) AS at_ms FROM attempts WHERE start_ms >= :since AND caller_id = :caller
               AND provider != '' GROUP BY request_id ORDER BY at_ms DESC LIMIT :most""",
            {"since": since_ms, "caller": caller.id, "most": most},
        )
        return [row["at_ms"] for row in reversed(rows)]

    async def latest_attempts(self, since_ms: int, most: int) -> list[dict[str, Any]]:
        """Oldest first."""
        sql = "SELECT * FROM attempts WHERE start_ms >= :since ORDER BY start_ms DESC, position DESC LIMIT :most"
        return (await self._log.query(sql, {"since": since_ms, "most": most}))[::-1]

    async def attempts(
        self, since_ms: int, until_ms: int, columns: Sequence[str]
    ) -> AsyncIterator[list[dict[str, Any]]]:
        """Pages of rows, in order of time."""
        sql = f"""SELECT start_ms, position, {", ".join(columns)} FROM attempts
                  WHERE (start_ms, position) > (:at, :after) AND start_ms <= :until
                  ORDER BY start_ms, position LIMIT {PAGE_ROWS}"""
        place = {"at": since_ms, "after": 0, "until": until_ms}
        while page := await self._log.query(sql, place):
            yield page
            place |= {"at": page[-1]["start_ms"], "after": page[-1]["position"]}

    async def _totals_query(
        self, since_ms: int, until_ms: int, only: Mapping[str, str], by: Sequence[str], sums: Sequence[str]
    ) -> tuple[str, dict[str, Any]]:
        """Whole hours come from their totals. Only the hours in which the window starts and ends need finer rows."""
        hour_ms = since_ms - since_ms % HOUR_MS
        earlier = "SELECT 1 FROM attempts WHERE start_ms >= :start AND start_ms < :end LIMIT 1"
        split = await self._log.query(earlier, {"start": hour_ms, "end": since_ms})
        whole_from = min(hour_ms + HOUR_MS * bool(split), until_ms)
        whole_until = max(until_ms - until_ms % HOUR_MS, whole_from)
        columns, groups = ", ".join([*by, *sums, "last_at_ms"]), ", ".join(by)
        wanted = "".join(f" AND {column} = :{column}" for column in only)
        spans = " UNION ALL ".join(
            f"SELECT {columns} FROM {table} WHERE start_ms >= :{start} AND start_ms < :{end}{wanted}"
            for table, start, end in _SPANS
        )
        totals = ", ".join([*by, *(f"sum({name}) AS {name}" for name in sums), "max(last_at_ms) AS last_at_ms"])
        grouping = f"GROUP BY {groups} ORDER BY sum(nano_usd) DESC, {groups}" if by else ""
        bounds = {"since": since_ms, "whole_from": whole_from, "whole_until": whole_until, "until": until_ms}
        return f"SELECT {totals} FROM ({spans}) AS spans {grouping}", {**bounds, **only}


def add_up(rows: Iterable[Totals]) -> Totals:
    rows = list(rows)
    last_at_ms = max((row["last_at_ms"] for row in rows), default=None)
    return {**{name: sum(row[name] for row in rows) for name in SUMS}, "last_at_ms": last_at_ms}


def grouped(rows: Iterable[Totals], *columns: str) -> dict[str, Totals]:
    """By those columns, joined with slashes. A row with none of them, such as a failed request's, is left out."""
    groups: dict[str, list[Totals]] = {}
    for row in rows:
        if row[columns[0]]:
            groups.setdefault("/".join([row[column] for column in columns]), []).append(row)
    return {name: add_up(own) for name, own in groups.items()}
