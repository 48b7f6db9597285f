"""One HTTP exchange in plain ASGI, for the paths that come before Quart."""

from collections.abc import Awaitable, Callable, Iterable
from io import BytesIO
from typing import Any

import trio
from attrs import define

from omniroute.base.errors import Refusal, too_large
from omniroute.base.limits import MAX_MESSAGE_BYTES

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

BODY_PAUSE_S = 60
SLOWEST_BODY_BYTES_PER_S = 16 << 10
LINGER_S = 5
MAX_HELD_BYTES = 320 << 20
UNCOUNTED_BODY_BYTES = 64 << 10
"""So that large requests cannot shut out small ones, which the limit on connections bounds."""


@define
class Bodies:
    """Those of all running requests."""

    held_bytes: int = 0


def overloaded(message: str) -> Refusal:
    return Refusal(503, "overloaded", message, retry_after_s=1)


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, bodies: Bodies) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.path: str = scope["path"]
        self.method: str = scope.get("method", "GET")
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.reply_headers: list[tuple[bytes, bytes]] = [(b"connection", b"close")] if scope["surplus"] else []
        self.departure: trio.CancelScope = scope["departure"]
        """It is cancelled when the caller leaves, which a send would never say."""
        self.started = False
        self._bodies = bodies
        self._held_bytes = 0
        self._most_bytes = MAX_MESSAGE_BYTES
        self._body_unread = scope["type"] == "http"
        self._prefix = "http" if scope["type"] == "http" else "websocket.http"

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def header_list(self, name: bytes) -> str:
        """A header that may come in several lines, as one."""
        return b",".join([value for each, value in self.scope["headers"] if each == name]).decode("ascii", "ignore")

    def check_room(self, most_bytes: int = MAX_MESSAGE_BYTES) -> None:
        """Refuses what can be refused before the body is read."""
        self._most_bytes = most_bytes
        if self.scope["surplus"]:
            raise overloaded("The daemon has as many connections as it takes.")
        self._check_size(int(self.headers.get(b"content-length", 0)))

    async def read_body(self) -> bytes:
        body, began_at = BytesIO(), trio.current_time()
        with body, trio.move_on_at(began_at + BODY_PAUSE_S) as pause:  # Closed, so that no traceback keeps it.
            while (message := await self.receive())["type"] == "http.request":
                body.write(message["body"])
                self._body_unread = message["more_body"]
                self.hold(body.tell())
                if not self._body_unread:
                    return body.getvalue()
                pause.deadline = (
                    min(trio.current_time(), began_at + body.tell() / SLOWEST_BODY_BYTES_PER_S) + BODY_PAUSE_S
                )
        self._body_unread = False
        raise Refusal(408, "incomplete_body", "The request body stopped, or came too slowly.")

    def hold(self, size_bytes: int) -> None:
        """Counts the body as this large until `release`. Only what has arrived counts, so a promise takes no room."""
        if size_bytes > UNCOUNTED_BODY_BYTES:
            self.release()
            self._check_size(size_bytes)
            self._held_bytes = size_bytes
            self._bodies.held_bytes += size_bytes

    def release(self) -> None:
        self._bodies.held_bytes -= self._held_bytes
        self._held_bytes = 0

    async def read_ahead(self) -> Receive:
        """Reads the body under our limits, for another app that answers this exchange."""
        waiting = [{"type": "http.request", "body": await self.read_body(), "more_body": False}]

        async def receive() -> dict[str, Any]:
            return waiting.pop() if waiting else await self.receive()

        return receive

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > self._most_bytes:
            raise too_large("The request body", self._most_bytes)
        if size_bytes > UNCOUNTED_BODY_BYTES and self._bodies.held_bytes + size_bytes > MAX_HELD_BYTES:
            raise overloaded(f"The bodies of running requests would pass the limit of {MAX_HELD_BYTES >> 20} MiB.")

    async def start(self, status: int, headers: Headers) -> None:
        """They go out with the first write."""
        self.started = True
        head = {"status": status, "headers": [*self.reply_headers, *headers], "more_follows": True}
        await self.send({"type": f"{self._prefix}.response.start", **head})

    async def send_with_headers(self, message: dict[str, Any]) -> None:
        """For another app that answers this exchange."""
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*self.reply_headers, *message["headers"]]}
        await self.send(message)

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self.send({"type": f"{self._prefix}.response.body", "body": data, "more_body": not last})

    async def reply_json(self, status: int, body: bytes) -> None:
        await self.start(status, [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))])
        if self._body_unread:
            # A client that is still sending would see a reset instead of this reply if we closed now.
            await self.write(body)
            body = b""
            with trio.move_on_after(LINGER_S):
                while (await self.receive()).get("more_body"):
                    pass
        await self.write(body, last=True)

    async def refuse(self, refusal: Refusal, body: bytes) -> None:
        self.release()
        if refusal.retry_after_s is not None:
            self.reply_headers.append((b"retry-after", b"%d" % refusal.retry_after_s))
        if refusal.status == 401:
            self.reply_headers.append((b"www-authenticate", b"Bearer"))
        await self.reply_json(refusal.status, body)
