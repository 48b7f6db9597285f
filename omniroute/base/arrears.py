"""Records of what has already happened, kept until a store that refused them takes them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, NoReturn, TypeVar

import trio

from actors import Child
from eventlog import StorageError

T = TypeVar("T")

RETRY_S = 1


class Arrears(Generic[T]):
    """They stay few, because new work begins with a commit and so is refused meanwhile."""

    def __init__(self, name: str, write: Callable[[], Awaitable[None]]) -> None:
        """`write` is to `take` them, and to `add` them again if it fails. It is tried until a stop, and then too."""
        self.child = Child(name, self._run)
        self._write = write
        self._owed: list[T] = []
        self._added = trio.lowlevel.ParkingLot()

    def add(self, owed: T) -> None:
        self._owed.append(owed)
        self._added.unpark_all()

    def take(self) -> list[T]:
        taken, self._owed = self._owed, []
        return taken

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        task_status.started()
        try:
            while True:
                if not self._owed:
                    await self._added.park()
                await trio.sleep(RETRY_S)
                await self._retry()
        except trio.Cancelled:
            await self._retry()
            raise

    async def _retry(self) -> None:
        if self._owed:
            with trio.CancelScope(shield=True), suppress(StorageError):
                await self._write()
