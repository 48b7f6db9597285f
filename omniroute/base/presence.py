"""Tells a daemon that was started on demand when nobody needs it any more."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

IDLE_EXIT_S = 15 * 60


class Presence:
    def __init__(self) -> None:
        self.served_gateway = False
        """Gateway clients cannot start a daemon, so one that has served them stays."""
        self._visitors = 0
        self._last_seen_at = trio.current_time()

    @contextmanager
    def visit(self) -> Iterator[None]:
        self._visitors += 1
        try:
            yield
        finally:
            self._visitors -= 1
            self._last_seen_at = trio.current_time()

    async def wait_until_abandoned(self) -> None:
        while True:
            await trio.sleep_until((trio.current_time() if self._visitors else self._last_seen_at) + IDLE_EXIT_S)
            if self.served_gateway:
                await trio.sleep_forever()
            if not self._visitors and trio.current_time() >= self._last_seen_at + IDLE_EXIT_S:
                return
