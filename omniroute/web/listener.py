"""Accepts connections, as many as there is room for, and hands each to Hypercorn.

Hypercorn's own loop gives no hold on a socket, shields its sends from every deadline, and ends the whole server when
one connection raises. Accepting here lets a stalled or broken client lose only its own connection.
"""

import logging
import math
import socket
import sys
from typing import NoReturn

import trio
from hypercorn.config import Config
from hypercorn.trio.worker_context import WorkerContext

from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.web.asgi import App
from omniroute.web.connection import MAX_HEAD_BYTES, Connection

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 4500
MAX_SURPLUS = 64
"""Accepted past the limit, for `/healthz` or a 503. Further ones wait in the system's queue."""
YIELDS_AFTER_S = 1
"""A connection that has been idle so long gives its place to a new one, if there is no other."""
_OWN_FILES = 128
_LOOK_AGAIN_S = 0.02


def _most_connections() -> int:
    """Each may need a second descriptor for its provider, and the store must never go short."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if files < 0 else min(MAX_CONNECTIONS, max(8, (files - _OWN_FILES - MAX_SURPLUS) // 2))


class Listener:
    def __init__(self, bound: socket.socket, app: App) -> None:
        self._bound = bound
        self._app = app
        self._most = _most_connections()
        self._open: set[Connection] = set()
        self._idle: dict[Connection, float] = {}
        """Since when, the longest first."""
        self._context = WorkerContext(None)
        config = self._config = Config()
        config.errorlog = logger
        config.include_server_header = False
        config.keep_alive_max_requests = 2**62
        config.h11_max_incomplete_size = MAX_HEAD_BYTES
        config.websocket_max_message_size = MAX_MESSAGE_BYTES

    async def run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._bound.dup()))
        task_status.started()
        async with trio.open_nursery() as connections:
            try:
                while True:
                    stream = await self._accept(listener)
                    surplus = len(self._open) >= self._most and not self._close_longest_idle()
                    self._open.add(connection := Connection(stream, self._app, self._idle, surplus=surplus))
                    connections.start_soon(self._serve, connection)
            finally:
                listener.socket.close()
                self.disconnect_all()
        raise AssertionError("unreachable")

    def disconnect_all(self) -> None:
        for connection in self._open:
            connection.close()

    async def _accept(self, listener: trio.SocketListener) -> trio.SocketStream:
        while len(self._open) >= self._most + MAX_SURPLUS and not self._close_longest_idle():
            await trio.sleep(_LOOK_AGAIN_S)
        warned = False
        while True:
            try:
                return await listener.accept()
            except OSError as error:  # Out of descriptors or buffers, which passes.
                if not warned:
                    logger.warning("cannot accept connections for now: %s", error)
                warned = True
                self._close_longest_idle()
                await trio.sleep(_LOOK_AGAIN_S)

    def _close_longest_idle(self) -> bool:
        connection, since = next(iter(self._idle.items()), (None, math.inf))
        if connection is None or trio.current_time() < since + YIELDS_AFTER_S:
            return False
        self._open.discard(connection)
        connection.close()
        return True

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.serve(self._config, self._context)
        except Exception:
            logger.debug("a connection ended with an error", exc_info=True)
        finally:
            self._open.discard(connection)
