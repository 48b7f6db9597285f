"""Counts the work in flight, so that a stop can turn new work away and wait for the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from omniroute.base.errors import Refusal

MAX_IN_FLIGHT = 4096
CANCELLED_WITHIN_S = 1


class Drain:
    def __init__(self) -> None:
        self.closing = False
        self.cut_short = False
        self._running: set[trio.CancelScope] = set()
        self._emptied = trio.lowlevel.ParkingLot()

    @property
    def in_flight(self) -> int:
        return len(self._running)

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self.closing:
            raise Refusal(503, "stopping", "The daemon is stopping.", retry_after_s=2)
        if len(self._running) >= MAX_IN_FLIGHT:
            raise Refusal(503, "overloaded", f"{MAX_IN_FLIGHT} requests are running already.", retry_after_s=1)
        with trio.CancelScope() as scope:
            self._running.add(scope)
            try:
                yield
            finally:
                self._running.remove(scope)
                if not self._running:
                    self._emptied.unpark_all()
        if scope.cancelled_caught:
            raise Refusal(503, "stopping", "The daemon stopped before this was finished.", retry_after_s=2)

    async def close(self, grace_s: float, *, unblock: Callable[[], None]) -> None:
        """Return when nothing runs. What outlasts the grace period is cancelled; `unblock` frees what cannot be."""
        self.closing = True
        with trio.move_on_after(grace_s):
            await self._wait_until_empty()
        self.cut()
        with trio.move_on_after(CANCELLED_WITHIN_S):
            await self._wait_until_empty()
            return
        unblock()
        await self._wait_until_empty()

    def cut(self) -> None:
        self.cut_short = True
        for scope in self._running:
            scope.cancel()

    async def _wait_until_empty(self) -> None:
        while self._running:
            await self._emptied.park()
