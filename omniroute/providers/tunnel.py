"""Opens a connection to a server, straight or through a proxy's tunnel. TLS is verified end to end either way."""

import hashlib
import ssl
from base64 import b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpcore2
import trio

from omniroute.base.loopback import is_loopback
from omniroute.base.sockets import QuickStream

CA_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Peer(NamedTuple):
    """What is known of a server beside its name."""

    address: str | None = None
    """To connect to, with no other look at DNS."""
    certificate_sha256: str | None = None
    """Trusted in place of any authority's signature."""


class _Link(httpcore2.AsyncNetworkStream):
    """httpcore2's own opens two scopes for each read and write. Deadlines are the caller's here."""

    def __init__(self, socket: QuickStream) -> None:
        self._socket = socket
        self._stream: trio.abc.Stream = socket

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise httpcore2.ReadError from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            await self._stream.send_all(buffer)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            raise httpcore2.WriteError from error

    async def aclose(self) -> None:
        self._socket.close()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> "_Link":
        self._stream = trio.SSLStream(self._socket, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            await self._stream.do_handshake()
        except trio.BrokenResourceError as error:
            self._socket.close()
            raise httpcore2.ConnectError from error
        return self

    def get_extra_info(self, info: str) -> Any:
        """A TLS stream stands for its own `ssl_object`."""
        return self._socket.is_readable() if info == "is_readable" else self._stream if info == "ssl_object" else None


class Dialler:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    async def connect(
        self, origin: httpcore2.Origin, proxy: str | None, timeout_s: float, peer: Peer | None = None
    ) -> httpcore2.AsyncNetworkStream:
        address, pin = peer or Peer()
        stream = await self._open(origin, address, proxy, timeout_s, verified=not pin)
        if pin and origin.scheme == b"https" and _fingerprint(stream) != pin:
            await stream.aclose()
            raise Unreachable("its certificate is not the one that was pinned")
        return stream

    async def unsigned_certificate(self, origin: httpcore2.Origin, timeout_s: float) -> str | None:
        """The SHA-256 of the server's certificate, unless an authority vouches for that. Nothing is sent."""
        try:
            stream, found = await self._open(origin, None, None, timeout_s, verified=True), None
        except Unreachable:
            found = _fingerprint(stream := await self._open(origin, None, None, timeout_s, verified=False))
        await stream.aclose()
        return found

    async def _open(
        self, origin: httpcore2.Origin, address: str | None, proxy: str | None, timeout_s: float, *, verified: bool
    ) -> httpcore2.AsyncNetworkStream:
        host, secure = origin.host.decode(), origin.scheme == b"https"
        proxy = (proxy or self._proxy_for(host, origin.port)) if secure else None
        context, address = (self._tls if verified else self._tls_for_pins) if secure else None, address or host
        try:
            with trio.fail_after(timeout_s):
                if proxy:
                    stream = await self._tunnel(
                        proxy, f"[{address}]:{origin.port}" if ":" in address else f"{address}:{origin.port}"
                    )
                else:
                    stream = _Link(QuickStream(await trio.open_tcp_stream(address, origin.port)))
                try:
                    return await stream.start_tls(context, server_hostname=host) if context else stream
                except trio.Cancelled:
                    with trio.CancelScope(shield=True):
                        await stream.aclose()
                    raise
        except trio.TooSlowError:
            problem = f"no connection within {timeout_s:g} s"
        except (httpcore2.NetworkError, httpcore2.ProtocolError, UnicodeError, OSError) as error:
            problem = root_cause(error)
        raise Unreachable(problem + ", through the proxy" * bool(proxy))

    def _proxy_for(self, host: str, port: int) -> str | None:
        proxy, exempt = (
            self._environ.get(name) or self._environ.get(name.upper()) for name in ("https_proxy", "no_proxy")
        )
        direct = not proxy or is_loopback(host) or proxy_bypass_environment(f"{host}:{port}", {"no": exempt or ""})
        return None if direct else proxy

    async def _tunnel(self, proxy: str, address: str) -> httpcore2.AsyncNetworkStream:
        origin, headers = parse_proxy(proxy)
        connection = httpcore2.AsyncHTTPConnection(origin, ssl_context=self._tls)
        url = httpcore2.URL(scheme=origin.scheme, host=origin.host, port=origin.port, target=address)
        reply = await connection.handle_async_request(
            httpcore2.Request("CONNECT", url, headers=[("host", address), *headers])
        )
        if not 200 <= reply.status < 300:
            await connection.aclose()
            raise Unreachable(f"the proxy refused a tunnel (HTTP {reply.status})")
        stream: httpcore2.AsyncNetworkStream = reply.extensions["network_stream"]
        return stream

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            context = httpcore2.default_ssl_context()
            for path in filter(None, map(self._environ.get, CA_VARIABLES)):
                context.load_verify_locations(path)
        except OSError as error:
            raise Unreachable(f"the file in {' or '.join(CA_VARIABLES)} cannot be used: {error}") from None
        return context

    @cached_property
    def _tls_for_pins(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def _fingerprint(stream: httpcore2.AsyncNetworkStream) -> str:
    return hashlib.sha256(stream.get_extra_info("ssl_object").getpeercert(binary_form=True)).hexdigest()


def parse_proxy(url: str) -> tuple[httpcore2.Origin, list[tuple[str, str]]]:
    """Its origin, and the headers that log in to it."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = (parts.hostname or "").encode("ascii"), parts.port
        if parts.scheme not in ("http", "https") or not host or b" " in host:
            raise ValueError
    except ValueError:
        raise Unreachable("a proxy is written http://HOST:PORT or https://HOST:PORT; SOCKS is not supported") from None
    login = b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()).decode()
    origin = httpcore2.Origin(parts.scheme.encode(), host, port or (443 if parts.scheme == "https" else 80))
    return origin, [("proxy-authorization", f"Basic {login}")] if parts.username else []


def root_cause(error: BaseException) -> str:
    while inner := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__):
        error = inner
    return str(error) or type(error).__name__
