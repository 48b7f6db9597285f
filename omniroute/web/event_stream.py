"""A Quart response of server-sent events, fed by a task that lives exactly as long as the response."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any

import trio
from quart import Response
from quart.wrappers.response import ResponseBody

from omniroute.wire.sse import COMMENT_PING, encode_frames

PING_EVERY_S = 15
HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}

Emit = Callable[[bytes, bytes], Awaitable[None]]
"""Takes an event's name and its data."""


def event_stream(held: AbstractContextManager[object], produce: Callable[[Emit], Awaitable[None]]) -> Response:
    """`held` is entered for as long as the stream is open."""
    return Response(_Body(held, produce), headers=HEADERS)


class _Body(ResponseBody):
    def __init__(self, held: AbstractContextManager[object], produce: Callable[[Emit], Awaitable[None]]) -> None:
        self._outgoing, self._chunks = trio.open_memory_channel[bytes](0)
        self._running = self._run(held, produce)

    async def __aenter__(self) -> "_Body":
        await self._running.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> Any:
        return await self._running.__aexit__(*exception)

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        with trio.move_on_after(PING_EVERY_S):
            return await anext(self._chunks)
        return COMMENT_PING

    @asynccontextmanager
    async def _run(
        self, held: AbstractContextManager[object], produce: Callable[[Emit], Awaitable[None]]
    ) -> AsyncIterator[None]:
        async def feed() -> None:
            with self._outgoing:
                await produce(lambda name, data: self._outgoing.send(encode_frames([(name, data)])))

        with held:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(feed)
                yield
