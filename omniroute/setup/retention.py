"""Lets old events expire, and gives their space back."""

import logging
from collections.abc import Sequence
from typing import Any, NoReturn

import trio

from actors import Child
from eventlog import EventLog, Fold, StorageError, expire_some
from omniroute.access.settings import Settings
from omniroute.base.clock import DAY_MS, Clock

logger = logging.getLogger(__name__)

EXPIRING = ("requests", "tools", "plugin_runs", "skill_runs")
FIRST_LOOK_S = 60
LOOK_EVERY_S = 3600
FREE_SHARE_KEPT = 0.25
"""New events fill that much again, so it is not worth moving pages for."""


class Retention:
    """`folds` are the busy states, whose events expire too."""

    def __init__(self, log: EventLog, settings: Settings, folds: Sequence[Fold[Any]], clock: Clock) -> None:
        self.child = Child("retention", self._run)
        self._log, self._settings, self._folds, self._clock = log, settings, folds, clock

    async def expire(self, *, pause_s: float = 0) -> int:
        """Whole days at a time. Returns how many events went."""
        expired = 0
        while (days := self._settings.state.retention_days) is not None:
            before_ms = (self._clock() // DAY_MS - days) * DAY_MS
            if (count := await expire_some(self._log, before_ms, EXPIRING, self._folds)) is None:
                break
            expired += count
            await trio.sleep(pause_s)
        return expired

    async def compact(self) -> dict[str, int]:
        size_before, expired = (await self._size())[0], await self.expire()
        await self._release_space()
        return {"expired": expired, "bytesBefore": size_before, "bytesAfter": (await self._size())[0]}

    async def _size(self) -> tuple[int, int]:
        return await self._log.in_reader(self._log.store.size)

    async def _release_space(self) -> None:
        while await self._log.in_writer(self._log.store.release_space):
            pass

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        await trio.sleep(FIRST_LOOK_S)
        while True:
            try:
                await self.expire(pause_s=0.05)
                await self._log.in_writer(self._log.store.upkeep)
                whole, free = await self._size()
                if free > whole * FREE_SHARE_KEPT:
                    await self._release_space()
            except StorageError as error:
                logger.error("old events cannot expire: %s", error)
            await trio.sleep(LOOK_EVERY_S)
