"""Every key's standing, worked out when it is asked for. Past hours are added up once and held in memory."""

import trio

from eventlog import EventLog
from omniroute.base.clock import DAY_MS, HOUR_MS, Clock
from omniroute.extensions.gamification.rules import Standing
from omniroute.spend.usage import FOR_EVER_MS

OPEN_HOURS = 2
"""Read afresh each time, so that neither a slow commit nor a small step of the clock is missed."""
PAGE_MS = 7 * DAY_MS
_REQUESTS = "start_ms AS at_ms, last_at_ms, caller_id, served, request_ms, combo, provider || '/' || model AS target"
_HOURS = f"""
    SELECT at_ms - at_ms % {HOUR_MS} AS hour_ms, caller_id, max(last_at_ms) AS last_at_ms, sum(served) AS requests,
        sum(request_ms) AS request_ms, sum(served * (combo != '')) AS combo_uses, sum(shared) AS shared,
        group_concat(target, char(10)) AS targets, sum(combos) AS combos, sum(invites) AS invites
    FROM (
        SELECT {_REQUESTS}, 0 AS shared, 0 AS combos, 0 AS invites FROM usage_by_hour
            WHERE start_ms >= :since AND start_ms < :whole_until AND served
        UNION ALL SELECT {_REQUESTS}, 0, 0, 0 FROM attempts
            WHERE start_ms >= :whole_until AND start_ms < :until AND served
        UNION ALL SELECT at_ms, at_ms, sender, 0, 0, '', NULL, amount, 0, 0 FROM game_ledger
            WHERE at_ms >= :since AND at_ms < :until AND sender != ''
        UNION ALL SELECT at_ms, at_ms, caller_id, 0, 0, '', NULL, 0, 1, 0 FROM game_combos AS saved
            WHERE at_ms >= :since AND at_ms < :until
            AND position = (SELECT min(position) FROM game_combos WHERE id = saved.id)
        UNION ALL SELECT at_ms, at_ms, caller_id, 0, 0, '', NULL, 0, 0, 1 FROM game_guests
            WHERE at_ms >= :since AND at_ms < :until
    ) AS deeds GROUP BY hour_ms, caller_id ORDER BY hour_ms"""


class Standings:
    def __init__(self, log: EventLog, clock: Clock) -> None:
        self._log = log
        self._clock = clock
        self._settled: dict[str, Standing] = {}
        self._settled_until_ms = 0
        self._rebuilds = log.rebuilds
        self._settling = trio.Lock()

    async def read(self, until_ms: int = FOR_EVER_MS) -> dict[str, Standing]:
        """By key id. `until_ms` may lie up to an hour back."""
        async with self._settling:
            await self._settle()
            settled, since_ms = self._settled, self._settled_until_ms
        return await self._advanced(settled, since_ms, until_ms)

    async def _settle(self) -> None:
        goal_ms = (self._clock() // HOUR_MS - OPEN_HOURS) * HOUR_MS
        if self._rebuilds != self._log.rebuilds or goal_ms < self._settled_until_ms:
            self._settled, self._settled_until_ms, self._rebuilds = {}, 0, self._log.rebuilds
        while (since_ms := self._settled_until_ms) < goal_ms:
            sql = "SELECT min(start_ms) AS ms FROM usage_by_hour WHERE start_ms >= :since"
            [next_use] = await self._log.query(sql, {"since": since_ms})
            until_ms = min((next_use["ms"] or goal_ms) + PAGE_MS, goal_ms)
            self._settled = await self._advanced(self._settled, since_ms, until_ms)
            self._settled_until_ms = until_ms

    async def _advanced(self, before: dict[str, Standing], since_ms: int, until_ms: int) -> dict[str, Standing]:
        def advance() -> dict[str, Standing]:
            bounds = {"since": since_ms, "whole_until": until_ms - until_ms % HOUR_MS, "until": until_ms}
            hours = self._log.store.query(_HOURS, bounds)
            changed = {id: before[id].copy() if id in before else Standing() for id in {h["caller_id"] for h in hours}}
            for hour in hours:
                changed[hour["caller_id"]].add(hour)
            return before | changed

        return await self._log.in_reader(advance)
