"""One client's connection. Hypercorn speaks HTTP and WebSocket on it; the socket, its deadlines and tasks are ours."""

import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.worker_context import WorkerContext

from omniroute.base.sockets import QuickStream
from omniroute.web.asgi import App, Message, Scope, Send

logger = logging.getLogger(__name__)

HEAD_WITHIN_S = 60
KEEP_ALIVE_S = 620
"""Longer than common clients and proxies keep an idle connection, so that they are the ones to close it."""
STALLED_SEND_S = 60
SEND_SLICE_BYTES = 1 << 20
MAX_HEAD_BYTES = 64 << 10
MAX_HELLO_BYTES = 256 << 10
"""A WebSocket's first message, which comes before we know who sends it."""
_READ_BYTES = 256 << 10
_MAX_UNTAKEN_PARTS = 4
_LOOK_AGAIN_S = 0.02


class _Http1(H11Protocol):
    """An offer of HTTP/2 is declined. Hypercorn's lets a stalled client pile a reply up, and misses one that left."""

    async def _check_protocol(self, event: object) -> None:
        pass


class _Inbox:
    """What has come for one request."""

    def __init__(self, scope: Scope) -> None:
        self.messages = deque[Message]()
        self.hello_room = MAX_HELLO_BYTES if scope["type"] == "websocket" else math.inf
        self._departure = scope["departure"] = trio.CancelScope()
        self._arrived = trio.lowlevel.ParkingLot()

    async def put(self, message: Message) -> None:
        self.messages.append(message)
        self._arrived.unpark_all()
        if message["type"] == "http.disconnect":
            self._departure.cancel()
        elif message["type"] == "websocket.receive":
            self.hello_room = math.inf

    async def take(self) -> Message:
        while not self.messages:
            await self._arrived.park()
        return self.messages.popleft()


class Connection:
    """To Hypercorn's protocol it is the task group."""

    def __init__(self, stream: trio.SocketStream, app: App, idle: dict["Connection", float], *, surplus: bool) -> None:
        """`idle` gets it, with the time, whenever it has no request. A `surplus` one is there to be told so."""
        self._stream = QuickStream(stream)
        self._app = app
        self._idle = idle
        self._surplus = surplus
        self._life = trio.CancelScope()
        self._inboxes: list[_Inbox] = []
        """One for each running request."""
        self._unsent = bytearray()
        self._gathering = False
        self._waiting_to_send = trio.Lock()

    async def serve(self, config: Config, context: WorkerContext) -> None:
        self._rest(HEAD_WITHIN_S)
        try:
            ends, ours = (self._stream.socket.getpeername()[:2], self._stream.socket.getsockname()[:2]), cast(Any, self)
            self._protocol = _Http1(ours, config, context, ours, cast(Any, {}), False, *ends, self._act_on)
            with self._life:
                async with trio.open_nursery() as self._tasks:
                    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                        while await self._read():
                            pass
                    await self._protocol.handle(Closed())
        finally:
            self.close()

    def close(self) -> None:
        """A running request is not cancelled: it hears that its caller has left, and settles."""
        self._stream.close()
        self._idle.pop(self, None)
        if not self._inboxes:
            self._life.cancel()

    async def spawn_app(self, app: object, config: Config, scope: Scope, send: Send) -> Send:
        self._inboxes.append(inbox := _Inbox(scope))
        self._idle.pop(self, None)
        self._life.deadline = math.inf
        scope["surplus"] = self._surplus
        self._tasks.start_soon(self._run_request, scope, inbox, send, name="request")
        return inbox.put

    def spawn(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self._tasks.start_soon(work, *arguments)

    async def _read(self) -> bool:
        while any(len(inbox.messages) > _MAX_UNTAKEN_PARTS for inbox in self._inboxes):
            await trio.sleep(_LOOK_AGAIN_S)
        data = await self._stream.receive_some(_READ_BYTES if self._inboxes else MAX_HEAD_BYTES)
        for inbox in self._inboxes:
            inbox.hello_room -= len(data)
            if inbox.hello_room < 0:
                self.close()
                return False
        await self._protocol.handle(RawData(data))
        if not self._inboxes:
            self._life.deadline = min(self._life.deadline, trio.current_time() + HEAD_WITHIN_S)
        return bool(data)

    async def _run_request(self, scope: Scope, inbox: _Inbox, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            try:
                await self._app(scope, inbox.take, partial(self._send_at_once, send))
            except Exception:
                logger.exception("a request ended with an error")
            await send(None)  # Hypercorn then ends what was left unanswered.
            await self._flush()
        finally:
            self._inboxes.remove(inbox)
            if self._stream.is_closed:
                self.close()
            elif not self._inboxes:
                self._rest(KEEP_ALIVE_S)

    async def _send_at_once(self, send: Send, message: Message) -> None:
        """One write for all that a message makes, and for the next one too if it says `more_follows`."""
        if self._waiting_to_send.locked():  # Or else pipelined replies would pile up.
            await self._flush()
        self._gathering = True
        try:
            await send(message)
        finally:
            self._gathering = False
        if "more_follows" not in message:
            await self._flush()

    async def _act_on(self, event: Event) -> None:
        if isinstance(event, RawData):
            self._unsent += event.data
            if not self._gathering:
                await self._flush()
        elif isinstance(event, Closed):
            await self._flush()
            await self._hang_up()

    async def _flush(self) -> None:
        """It may be cancelled: what is left goes with the next."""
        try:
            self._send_some()
            if self._unsent:
                await self._send_rest()
        except (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError):
            await self._hang_up()

    async def _send_rest(self) -> None:
        async with self._waiting_to_send:
            while self._unsent:
                sent = 0
                with trio.fail_after(STALLED_SEND_S):
                    while self._unsent and sent < SEND_SLICE_BYTES:
                        await self._stream.wait_send_all_might_not_block()
                        sent += self._send_some()

    def _send_some(self) -> int:
        sent = self._stream.send_now(self._unsent) if self._unsent else 0
        del self._unsent[:sent]
        return sent

    async def _hang_up(self) -> None:
        self._unsent.clear()
        self.close()
        await self._protocol.handle(Closed())

    def _rest(self, for_s: float) -> None:
        now = self._idle[self] = trio.current_time()
        self._life.deadline = now + for_s
