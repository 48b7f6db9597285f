"""Serves one client over a two-way channel, in a nursery of its own."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from mcp.shared.exceptions import MCPError

from omniroute.base import jsonio
from omniroute.mcp_server.protocol import Conversation, McpServer, error_reply, is_initialize, parse

MAX_UNANSWERED = 2000
"""Past it the client's next message waits, so one that never reads cannot pile up replies."""


async def serve_duplex(
    server: McpServer,
    conversation: Conversation,
    receive: Callable[[], Awaitable[bytes | None]],
    send: Callable[[bytes], Awaitable[None]],
) -> None:
    """Returns once `receive` has given `None` and every call is answered."""

    room = trio.Semaphore(MAX_UNANSWERED)

    async def emit(message: object) -> None:
        await send(jsonio.encode(message))

    async def answer(work: Callable[[], Awaitable[Any]]) -> None:
        if (reply := await work()) is not None:
            await emit(reply)
        room.release()

    async with trio.open_nursery() as nursery:
        while (data := await receive()) is not None:
            try:
                message = parse(data)
            except MCPError as error:
                await emit(error_reply(None, error.code, error.message))
                continue
            try:
                room.acquire_nowait()
            except trio.WouldBlock:
                await room.acquire()
            work = server.accept(conversation, message, emit)
            if is_initialize(message):
                await answer(work)  # The requests behind it need the version that it settles.
            else:
                nursery.start_soon(answer, work)
