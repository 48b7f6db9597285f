"""An hourly table's totals since the beginning. Hours that are over are added up once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import trio

from eventlog import EventLog
from omniroute.base.clock import HOUR_MS
from omniroute.spend.usage import FOR_EVER_MS

Sums = dict[tuple[Any, ...], Counter[str]]


class Lifetime:
    def __init__(self, log: EventLog, table: str, by: Sequence[str], sums: Sequence[str]) -> None:
        self._log, self._by, self._sums = log, by, sums
        self._sql = f"""SELECT {", ".join([*by, *(f"sum({name}) AS {name}" for name in sums)])} FROM {table}
                        WHERE start_ms >= :since AND start_ms < :until GROUP BY {", ".join(by)}"""
        self._settled: Sums = {}
        self._settled_until_ms = 0
        self._rebuilds = log.rebuilds
        self._reading = trio.Lock()

    async def totals(self) -> Sums:
        async with self._reading:
            latest = await self._log.read(limit=1, newest_first=True)
            until_ms = (latest[0].at_ms // HOUR_MS - 1) * HOUR_MS if latest else 0
            # After a rebuild, or once the clock was set back, old hours are not what they were.
            if self._rebuilds != self._log.rebuilds or until_ms < self._settled_until_ms:
                self._settled, self._settled_until_ms, self._rebuilds = {}, 0, self._log.rebuilds
            if until_ms > self._settled_until_ms:
                self._settled, self._settled_until_ms = await self._up_to(until_ms), until_ms
            return await self._up_to(FOR_EVER_MS)

    async def _up_to(self, until_ms: int) -> Sums:
        totals = dict(self._settled)
        for row in await self._log.query(self._sql, {"since": self._settled_until_ms, "until": until_ms}):
            group = tuple(row[name] for name in self._by)
            totals[group] = totals.get(group, Counter()) + Counter({name: row[name] for name in self._sums})
        return totals
