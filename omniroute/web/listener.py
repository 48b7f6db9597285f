"""Accepts connections and hands each to Hypercorn.

Hypercorn's own loop gives no hold on a socket, shields its sends from every deadline, and ends the whole server when
one connection raises. Accepting here lets a stalled or broken client lose only its own connection.
"""

import logging
import math
import socket
from typing import Any, NoReturn, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.web.asgi import App

logger = logging.getLogger(__name__)

KEEP_ALIVE_S = 620
"""Longer than common clients and proxies keep an idle connection, so that they are the ones to close it."""
STALLED_SEND_S = 60
_SEND_SLICE_BYTES = 1 << 20


class _ClientStream:
    """The part of `trio.SocketStream` that Hypercorn uses, with a deadline on sends."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket = stream.socket
        self.receive_some = stream.receive_some
        self.send_eof = stream.send_eof
        self.aclose = stream.aclose
        self._stream = stream

    async def send_all(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _SEND_SLICE_BYTES):
            with trio.move_on_after(STALLED_SEND_S) as stalled:
                await self._stream.send_all(view[start : start + _SEND_SLICE_BYTES])
            if stalled.cancelled_caught:
                self.socket.close()
                raise trio.BrokenResourceError("the client stopped reading")


class Listener:
    def __init__(self, bound: socket.socket, app: App) -> None:
        self._bound = bound
        self._app = ASGIWrapper(cast(Any, app))
        self._streams: set[trio.SocketStream] = set()
        config = self._config = Config()
        config.errorlog = logger
        config.include_server_header = False
        config.keep_alive_timeout = KEEP_ALIVE_S
        config.keep_alive_max_requests = 2**62
        config.h11_max_incomplete_size = 64 << 10
        config.websocket_max_message_size = MAX_MESSAGE_BYTES
        # With a bounded queue Hypercorn blocks for good once a request is refused with its body unread. Every handler
        # here reads at once, up to a limit.
        config.max_app_queue_size = cast(int, math.inf)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._bound.dup()))
        context = WorkerContext(None)

        async def serve(stream: trio.SocketStream) -> None:
            self._streams.add(stream)
            try:
                await TCPServer(self._app, self._config, context, {}, cast(Any, _ClientStream(stream))).run()
            except Exception:
                logger.debug("a connection ended with an error", exc_info=True)
            finally:
                self._streams.discard(stream)

        task_status.started()
        async with trio.open_nursery() as connections:
            try:
                await trio.serve_listeners(serve, [listener], handler_nursery=connections)
            finally:
                self.disconnect_all()
        raise AssertionError("unreachable")

    def disconnect_all(self) -> None:
        for stream in self._streams:
            stream.socket.close()
