"""A WebSocket to the daemon, opened the way web/api/sockets.py expects."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple, cast

import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream

from omniroute.base.folder import StartupError
from omniroute.base.sockets import QuickStream
from omniroute.cli.endpoint import Endpoint, Locator, NoDaemon, new_challenge

OPEN_WITHIN_S = 10
MAX_REPLY_BYTES = 1 << 30
RECEIVE_BYTES = 256 << 10
_FAILURES = (StartupError, OSError, ValueError, ConnectionClosed, trio.TooSlowError, NoDaemon)


class Attachment(NamedTuple):
    socket: WebSocketConnection
    version: str
    welcome: dict[str, Any]


class _Handshake:
    """Stands for the nursery in which trio-websocket reads, since it waits on after a peer has hung up or refused."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.waiting = trio.CancelScope()
        self.failure: Exception = NoDaemon()
        self._nursery = nursery

    def start_soon(self, read: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(self._read, read)

    async def _read(self, read: Callable[[], Awaitable[None]]) -> None:
        try:
            await read()
        except ConnectionRejected as rejected:
            with suppress(ValueError, LookupError, TypeError):
                self.failure = StartupError(json.loads(rejected.body or b"")["error"]["message"])
        self.waiting.cancel()


@asynccontextmanager
async def attached(locator: Locator, path: str, hello: Mapping[str, Any]) -> AsyncIterator[Attachment | None]:
    """Yields `None` if no daemon answers. Raises `StartupError` if one refuses."""
    for endpoint in locator.endpoints():
        found: Attachment | Exception
        with ExitStack() as sockets:
            async with trio.open_nursery() as nursery:
                try:
                    with trio.fail_after(OPEN_WITHIN_S):
                        found = await _open(nursery, sockets, locator, endpoint, path, hello)
                except _FAILURES as error:
                    found = error
                else:
                    yield found
                nursery.cancel_scope.cancel()
        if isinstance(found, Attachment):
            return
        if isinstance(found, StartupError):
            raise found
    yield None


async def _open(
    nursery: trio.Nursery,
    sockets: ExitStack,
    locator: Locator,
    endpoint: Endpoint,
    path: str,
    hello: Mapping[str, Any],
) -> Attachment:
    tcp = QuickStream(await trio.open_tcp_stream(endpoint.host, endpoint.port))
    sockets.callback(tcp.close)
    stream: Any = tcp
    if endpoint.tls:
        import ssl

        stream = trio.SSLStream(tcp, ssl.create_default_context(), server_hostname=endpoint.host, https_compatible=True)
    challenge, peer = new_challenge(), tcp.socket.getpeername()[:2]
    # A remote daemon wants to see a key before it upgrades the connection.
    headers = [(b"authorization", f"Bearer {locator.api_key}".encode())] if endpoint.named and locator.api_key else []
    handshake = _Handshake(nursery)
    with handshake.waiting:
        socket = await wrap_client_stream(
            cast(trio.Nursery, handshake),
            stream,
            endpoint.url.split("/")[2],
            f"{endpoint.path_prefix}{path}?challenge={challenge}",
            extra_headers=headers,
            max_message_size=MAX_REPLY_BYTES,
            receive_buffer_size=RECEIVE_BYTES,
        )
    if handshake.waiting.cancelled_caught:
        raise handshake.failure if endpoint.named else NoDaemon
    introduction = json.loads(await socket.get_message())
    credential = locator.credential(endpoint, introduction, challenge, peer)
    await socket.send_message(json.dumps({**hello, "credential": credential}))
    welcome = json.loads(await socket.get_message())
    if "error" in welcome:
        raise StartupError(welcome["error"])
    return Attachment(socket, introduction["version"], welcome)
