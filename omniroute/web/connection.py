"""One client's connection: Hypercorn speaks HTTP on it, and we say how long it may wait and how much it may pile up."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from omniroute.web.asgi import App, Receive, Scope, Send

HEAD_WITHIN_S = 60
KEEP_ALIVE_S = 620
"""Longer than common clients and proxies keep an idle connection, so that they are the ones to close it."""
STALLED_SEND_S = 60
SEND_SLICE_BYTES = 1 << 20
MAX_HELLO_BYTES = 256 << 10
"""A WebSocket's first message, which comes before we know who sends it."""
_MAX_UNTAKEN_PARTS = 4
_LOOK_AGAIN_S = 0.02


class _NoTimer:
    """Stands for Hypercorn's idle timer, which costs a task a request and cannot end a paused connection."""

    async def restart(self, *unused: object) -> None:
        pass

    stop = restart


class Connection:
    """To Hypercorn it is both the stream and the app."""

    def __init__(self, stream: trio.SocketStream, app: App, idle: dict["Connection", float], *, surplus: bool) -> None:
        """`idle` gets it, with the time, whenever it has no request. A `surplus` one is there to be told so."""
        self.socket = stream.socket
        self.send_eof = stream.send_eof
        self._stream = stream
        self._app = app
        self._idle = idle
        self._surplus = surplus
        self._life = trio.CancelScope()
        self._inboxes: list[trio.MemoryReceiveChannel[object]] = []
        """One for each running request."""
        self._received = bytearray()
        self._hello_room = math.inf

    async def serve(self, config: Config, context: WorkerContext) -> None:
        server = TCPServer(cast(Any, self._run_request), config, context, {}, cast(Any, self))
        server.idle_task = cast(Any, _NoTimer())
        self._rest(HEAD_WITHIN_S)
        try:
            with self._life:
                await server.run()
        finally:
            self.close()

    def close(self) -> None:
        """A running request is not cancelled: it hears that its caller has left, and settles."""
        self.socket.close()
        self._idle.pop(self, None)
        if not self._inboxes:
            self._life.cancel()

    async def aclose(self) -> None:
        self.close()

    async def receive_some(self, max_bytes: int) -> bytearray:
        self._received.clear()  # Hypercorn holds on to it while it waits for more.
        while any(inbox.statistics().current_buffer_used > _MAX_UNTAKEN_PARTS for inbox in self._inboxes):
            await trio.sleep(_LOOK_AGAIN_S)
        self._received += await self._stream.receive_some(max_bytes)
        self._hello_room -= len(self._received)
        if self._hello_room < 0:
            self.close()
            raise trio.BrokenResourceError("the first message is too large")
        if not self._inboxes:
            self._life.deadline = min(self._life.deadline, trio.current_time() + HEAD_WITHIN_S)
        return self._received

    async def send_all(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), SEND_SLICE_BYTES):
            with trio.move_on_after(STALLED_SEND_S) as stalled:
                await self._stream.send_all(view[start : start + SEND_SLICE_BYTES])
            if stalled.cancelled_caught:
                self.close()
                raise trio.BrokenResourceError("the client stopped reading")

    async def _run_request(self, scope: Scope, receive: Receive, send: Send, *unused: Callable[..., object]) -> None:
        self._inboxes.append(inbox := cast(Any, receive).__self__)
        self._idle.pop(self, None)
        self._life.deadline = math.inf
        scope["surplus"] = self._surplus
        if scope["http_version"] == "2":
            send = partial(self._send_in_time, send)
        try:
            await self._app(scope, self._until_hello(receive) if scope["type"] == "websocket" else receive, send)
        finally:
            self._inboxes.remove(inbox)
            if self.socket.fileno() < 0:
                self.close()
            elif not self._inboxes:
                self._rest(KEEP_ALIVE_S)

    async def _send_in_time(self, send: Send, message: dict[str, Any]) -> None:
        """Over HTTP/2 a client can stall a reply without stalling the socket."""
        with trio.move_on_after(STALLED_SEND_S * (1 + len(message.get("body", b"")) // SEND_SLICE_BYTES)) as stalled:
            await send(message)
        if stalled.cancelled_caught:
            self.close()

    def _rest(self, for_s: float) -> None:
        now = self._idle[self] = trio.current_time()
        self._life.deadline = now + for_s

    def _until_hello(self, receive: Receive) -> Receive:
        async def watched() -> dict[str, Any]:
            if (message := await receive())["type"] == "websocket.receive":
                self._hello_room = math.inf
            return message

        self._hello_room = MAX_HELLO_BYTES
        return watched
