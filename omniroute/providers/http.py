"""The one HTTP client. httpcore2 does sockets, TLS and pooling; httptools parses replies.

httpcore2's own parser hands over each HTTP chunk separately, which for a burst of small events costs several times
as much as all the rest of a request. Here a read returns everything that has arrived.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial

import httpcore2
import httptools
import trio

from omniroute import __version__
from omniroute.providers.tunnel import Dialler, Peer, Unreachable, root_cause

CONNECTIONS_PER_POOL = 8
"""A pool's work per request grows with its size, so a busy host gets more pools instead of a larger one."""
KEEP_ALIVE_S = 50
MAX_HEAD_BYTES = 256 << 10
READ_BYTES = 128 << 10
_ONLY_CONNECT = "-"


class Disconnected(Exception):
    """The connection broke, or did not speak HTTP, after the request began."""


class HttpReply:
    """The reply in progress on a connection. The `on_` methods are httptools' callbacks."""

    def __init__(self, stream: httpcore2.AsyncNetworkStream) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.ended = False
        self.reusable = False
        self._stream = stream
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)

    async def read(self) -> bytes:
        """All of the body that has arrived, waiting for some if need be. Empty at the end."""
        while not self._body and not self.ended:
            await self._receive()
        body = b"".join(self._body)
        self._body.clear()
        return body

    async def read_up_to(self, limit_bytes: int) -> bytes:
        body = bytearray()
        while len(body) < limit_bytes and (chunk := await self.read()):
            body += chunk
        return bytes(body[:limit_bytes])

    async def read_head(self) -> None:
        size = 0
        while self.status < 200:
            size += await self._receive()
            if self.status < 200 and size > MAX_HEAD_BYTES:
                raise Disconnected("the reply's headers are too large")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        self.ended = self.status >= 200
        self.reusable = self.ended and self._parser.should_keep_alive()

    async def _receive(self) -> int:
        try:
            data = await self._stream.read(READ_BYTES)
            self._parser.feed_data(data)
        except httpcore2.ReadError as error:
            raise Disconnected(root_cause(error)) from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise Disconnected("the reply is not HTTP") from None
        if not data:
            if self.status < 200 or self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise Disconnected("the connection closed early")
            self.ended = True
        return len(data)


class _Connection(httpcore2.AsyncConnectionInterface):
    """One HTTP/1.1 connection as httpcore2's pool wants it."""

    def __init__(self, origin: httpcore2.Origin) -> None:
        self._origin = origin
        self._stream: httpcore2.AsyncNetworkStream | None = None
        self._idle_since: float | None = None
        self._closed = False

    async def handle_async_request(self, request: httpcore2.Request) -> httpcore2.Response:
        was_idle, self._idle_since = self._idle_since is not None, None
        try:
            if self._stream is None:
                self._stream = await request.extensions["connect"](self._origin)
            elif not was_idle or self._stream.get_extra_info("is_readable"):
                raise httpcore2.ConnectionNotAvailable  # The server hung up while it was idle; the pool takes another.
            reply = HttpReply(self._stream)
            if request.method == _ONLY_CONNECT.encode():
                reply.reusable = True
            else:
                head = b"%b %b HTTP/1.1\r\n%b\r\n" % (request.method, request.url.target, request.extensions["headers"])
                request.extensions["on_sending"]()
                with suppress(httpcore2.WriteError):  # A server may refuse early and hang up: go on to read why.
                    await self._stream.write(head + request.extensions["body"])
                await reply.read_head()
        except BaseException:
            await self.aclose()
            raise
        return httpcore2.Response(reply.status, content=_Release(self, reply), extensions={"reply": reply})

    def rest(self) -> None:
        self._idle_since = time.time()  # Wall time, which unlike Trio's clock goes on while a laptop sleeps.

    async def aclose(self) -> None:
        self._closed, self._idle_since = True, None
        if self._stream is not None:
            with trio.CancelScope(shield=True):
                await self._stream.aclose()

    def info(self) -> str:
        return str(self._origin)

    def can_handle_request(self, origin: httpcore2.Origin) -> bool:
        return True  # Each pool serves one origin.

    def is_idle(self) -> bool:
        return self._idle_since is not None

    is_available = is_idle

    def has_expired(self) -> bool:
        return self._idle_since is not None and time.time() - self._idle_since > KEEP_ALIVE_S

    def is_closed(self) -> bool:
        return self._closed

    def is_connected(self) -> bool:
        return self._stream is not None and not self._closed


class _Release:
    """Stands where the pool expects a body stream, to learn when the caller is done with the reply."""

    def __init__(self, connection: _Connection, reply: HttpReply) -> None:
        self._connection = connection
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._reply.read():
            yield chunk

    async def aclose(self) -> None:
        if self._reply.reusable:
            self._connection.rest()
        else:
            await self._connection.aclose()


class _Pool(httpcore2.AsyncConnectionPool):
    busy = 0

    def create_connection(self, origin: httpcore2.Origin) -> httpcore2.AsyncConnectionInterface:
        return _Connection(origin)


class HttpClient:
    def __init__(self, environ: Mapping[str, str], dialler: Dialler | None = None) -> None:
        self._dialler = dialler or Dialler(environ)
        self._pools: dict[tuple[object, ...], list[_Pool]] = {}

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | memoryview = b"",
        *,
        connect_timeout_s: float,
        proxy: str | None = None,
        peer: Peer | None = None,
        on_sending: Callable[[], None] = lambda: None,
    ) -> AsyncIterator[HttpReply]:
        """Leaving the block before the reply's end closes the connection. Redirects are not followed."""
        target, host = _parse(url)
        all_headers = {"host": host, "user-agent": f"omniroute/{__version__}", "accept-encoding": "identity", **headers}
        if body or method in ("POST", "PUT", "PATCH"):
            all_headers["content-length"] = str(len(body))
        lines = "".join([f"{name}: {value}\r\n" for name, value in all_headers.items()])
        if not lines.count("\n") == lines.count("\r") == len(all_headers):
            raise ValueError("a header has a line break")
        connect = partial(self._dialler.connect, proxy=proxy, timeout_s=connect_timeout_s, peer=peer)
        extensions = {"connect": connect, "on_sending": on_sending, "headers": lines.encode("ascii"), "body": body}
        request = httpcore2.Request(method, target, extensions=extensions)
        pools = [] if peer else self._pools_for(target, proxy)  # A connection that was checked serves one request.
        if (pool := next((pool for pool in pools if pool.busy < CONNECTIONS_PER_POOL), None)) is None:
            pools.append(pool := _Pool(max_connections=CONNECTIONS_PER_POOL))
        pool.busy += 1
        try:
            response = await pool.handle_async_request(request)
            try:
                yield response.extensions["reply"]
            finally:
                await response.aclose()
        finally:
            pool.busy -= 1
            if peer:
                with trio.CancelScope(shield=True):
                    await pool.aclose()

    async def unsigned_certificate(self, url: str) -> str | None:
        return await self._dialler.unsigned_certificate(_parse(url)[0].origin, timeout_s=5)

    def connections(self, url: str, proxy: str | None) -> list[httpcore2.AsyncConnectionInterface]:
        every = (connection for pool in self._pools_for(_parse(url)[0], proxy) for connection in pool.connections)
        return [connection for connection in every if not (connection.is_closed() or connection.has_expired())]

    async def warm(self, url: str, proxy: str | None, count: int, *, connect_timeout_s: float) -> None:
        """Opens connections until there are so many. Nothing is sent on them. Raises `Unreachable`."""
        wanted = count - sum(not each.is_idle() for each in self.connections(url, proxy))
        failures: list[Unreachable] = []
        held, all_held = 0, trio.Event()

        async def hold_one() -> None:
            nonlocal held
            try:
                async with self.request(_ONLY_CONNECT, url, {}, connect_timeout_s=connect_timeout_s, proxy=proxy):
                    held += 1
                    await all_held.wait() if held < wanted else all_held.set()
            except Unreachable as failure:
                failures.append(failure)
                all_held.set()

        async with trio.open_nursery() as nursery:
            for _ in range(wanted):
                nursery.start_soon(hold_one)
        if failures:
            raise failures[0]

    async def close_idle(self, url: str, proxy: str | None) -> None:
        for connection in self.connections(url, proxy):
            if connection.is_idle():
                await connection.aclose()

    async def aclose(self) -> None:
        for pools in self._pools.values():
            for pool in pools:
                await pool.aclose()

    def _pools_for(self, target: httpcore2.URL, proxy: str | None) -> list[_Pool]:
        return self._pools.setdefault((target.scheme, target.host, target.port, proxy), [])


@lru_cache(maxsize=256)
def _parse(url: str) -> tuple[httpcore2.URL, str]:
    return httpcore2.URL(url), url.split("/")[2]
