"""One HTTP exchange in plain ASGI, for the paths that come before Quart."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import trio

from omniroute.base.errors import Refusal, too_large
from omniroute.base.limits import MAX_MESSAGE_BYTES

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

BODY_PAUSE_S = 60
LINGER_S = 5


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.path: str = scope["path"]
        self.method: str = scope.get("method", "GET")
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.reply_headers: list[tuple[bytes, bytes]] = []
        self.started = False
        self._body_unread = scope["type"] == "http"
        self._prefix = "http" if scope["type"] == "http" else "websocket.http"

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def header_list(self, name: bytes) -> str:
        """A header that may come in several lines, as one."""
        return b",".join([value for each, value in self.scope["headers"] if each == name]).decode("ascii", "ignore")

    def check_declared_size(self) -> None:
        if int(self.headers.get(b"content-length", 0)) > MAX_MESSAGE_BYTES:
            raise too_large("The request body", MAX_MESSAGE_BYTES)

    async def read_body(self) -> bytes:
        parts, size = [], 0
        while self._body_unread:
            with trio.move_on_after(BODY_PAUSE_S) as pause:
                message = await self.receive()
            if pause.cancelled_caught or message["type"] != "http.request":
                self._body_unread = False
                raise Refusal(408, "incomplete_body", "The request body did not arrive whole.")
            self._body_unread = message["more_body"]
            parts.append(message["body"])
            size += len(message["body"])
            if size > MAX_MESSAGE_BYTES:
                raise too_large("The request body", MAX_MESSAGE_BYTES)
        return b"".join(parts)

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        all_headers = [*self.reply_headers, *headers]
        await self.send({"type": f"{self._prefix}.response.start", "status": status, "headers": all_headers})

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
        if refusal.retry_after_s is not None:
            self.reply_headers.append((b"retry-after", b"%d" % refusal.retry_after_s))
        if refusal.status == 401:
            self.reply_headers.append((b"www-authenticate", b"Bearer"))
        await self.reply_json(refusal.status, body)
