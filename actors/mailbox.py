"""A bounded, typed queue of messages that outlives the actor reading it."""

from collections.abc import Awaitable, Callable
from typing import Generic, NoReturn, TypeVar

import trio

M = TypeVar("M")
R = TypeVar("R")


class ActorCrashed(Exception):
    """The actor ended while it held the question. What was asked may or may not have happened."""


class Reply(Generic[R]):
    """Where the answer to one question goes. The first answer counts, and answering never blocks."""

    __slots__ = ("_answered", "_error", "_value")
    _value: R

    def __init__(self) -> None:
        self._answered = trio.Event()
        self._error: Exception | None = None

    def send(self, value: R) -> None:
        if not self._answered.is_set():
            self._value = value
            self._answered.set()

    def fail(self, error: Exception) -> None:
        if not self._answered.is_set():
            self._error = error
            self._answered.set()

    async def wait(self) -> R:
        await self._answered.wait()
        if self._error is not None:
            raise self._error
        return self._value


class Mailbox(Generic[M]):
    """Senders wait while it is full. Messages that a crashed actor had not taken go to its successor."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._send, self._receive = trio.open_memory_channel[tuple[M, Callable[[Exception], None] | None]](capacity)

    async def tell(self, message: M, *, within_s: float) -> None:
        """Queue a message, or raise `trio.TooSlowError` if there is no room in time."""
        with trio.fail_after(within_s):
            await self._send.send((message, None))

    async def ask(self, build: Callable[[Reply[R]], M], *, within_s: float) -> R:
        """Send a question and wait for its answer. One that times out may still take effect: do not just retry."""
        reply = Reply[R]()
        with trio.fail_after(within_s):
            await self._send.send((build(reply), reply.fail))
            return await reply.wait()

    async def serve(self, handle: Callable[[list[M]], Awaitable[None]]) -> NoReturn:
        """Hand everything that is waiting to `handle`, batch after batch, in order of arrival."""
        while True:
            batch = [await self._receive.receive()]
            try:
                while len(batch) < self._capacity:
                    batch.append(self._receive.receive_nowait())
            except trio.WouldBlock:
                pass
            try:
                await handle([message for message, _ in batch])
            except BaseException:
                for _, fail in batch:
                    if fail is not None:
                        fail(ActorCrashed())
                raise
