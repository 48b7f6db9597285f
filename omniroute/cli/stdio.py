"""Lines on stdin and stdout, whether those are pipes, sockets, files or a terminal."""

import os
import stat
import sys

import trio

READ_BYTES = 256 << 10


class Stdio:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0
        self._writing = trio.Lock()
        # Waiting on the descriptor saves a thread hop a message, but works only for these kinds.
        self._pollable = [sys.platform != "win32" and _is_pipe_or_socket(descriptor) for descriptor in (0, 1)]

    async def read_line(self, limit_bytes: int) -> bytes | None:
        """Empty at the end of input. `None` for a line over the limit, which is skipped without being kept."""
        too_long = False
        while (end := self._buffer.find(b"\n", self._scanned)) < 0:
            if len(self._buffer) > limit_bytes:
                too_long = True
                self._buffer.clear()
            self._scanned = len(self._buffer)
            if not (chunk := await self._read()):
                end = len(self._buffer)
                break
            self._buffer += chunk
        line = bytes(self._buffer[: end + 1])
        del self._buffer[: end + 1]
        self._scanned = 0
        return None if too_long or end > limit_bytes else line.removeprefix(b"\xef\xbb\xbf")

    async def write_line(self, line: bytes) -> bool:
        """Returns whether anyone is still reading."""
        unsent = memoryview(line + b"\n")
        try:
            async with self._writing:
                while unsent:
                    unsent = unsent[await self._write(unsent) :]
        except OSError:
            return False
        return True

    async def _read(self) -> bytes:
        try:
            if not self._pollable[0]:
                return await trio.to_thread.run_sync(os.read, 0, READ_BYTES, abandon_on_cancel=True)
            await trio.lowlevel.wait_readable(0)
            return os.read(0, READ_BYTES)
        except ConnectionError:
            return b""

    async def _write(self, data: memoryview) -> int:
        if not self._pollable[1]:
            return await trio.to_thread.run_sync(os.write, 1, data, abandon_on_cancel=True)
        os.set_blocking(1, False)
        try:
            return os.write(1, data)
        except BlockingIOError:
            await trio.lowlevel.wait_writable(1)
            return 0


def _is_pipe_or_socket(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
