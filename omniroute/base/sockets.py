"""A TCP stream that goes through Trio's scheduler only when it has to wait.

`trio.SocketStream` yields at each send and tries each receive before it waits.
"""

import socket
from contextlib import suppress

import trio


class QuickStream(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream) -> None:
        """Takes the stream's socket over."""
        self.socket = socket.socket(fileno=stream.socket.detach())
        self.socket.setblocking(False)

    @property
    def is_closed(self) -> bool:
        return self.socket.fileno() < 0

    def send_now(self, data: bytes | bytearray | memoryview) -> int:
        """As much as the system takes at once."""
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest := rest[self.send_now(rest) :]:
            await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._descriptor())

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor())
            try:
                return self.socket.recv(max_bytes or 1 << 16)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    def is_readable(self) -> bool:
        """Or closed at the other end."""
        with suppress(OSError):
            try:
                self.socket.recv(1, socket.MSG_PEEK)
            except BlockingIOError:
                return False
        return True

    def close(self) -> None:
        if not self.is_closed:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()

    async def aclose(self) -> None:
        self.close()

    def _descriptor(self) -> int:
        if (descriptor := self.socket.fileno()) < 0:
            raise trio.ClosedResourceError
        return descriptor
