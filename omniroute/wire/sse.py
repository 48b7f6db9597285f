"""Server-sent events. Where the network cuts the bytes never changes the frames."""

from collections.abc import Iterable

from omniroute.wire.reply import BadReply, Frame

MAX_FRAME_BYTES = 64 << 20
COMMENT_PING = b": ping\n\n"
MAX_STRAY_BYTES = 16 << 10


class SseParser:
    def __init__(self) -> None:
        self.stray = bytearray()
        """Lines that are no part of any event."""
        self._line_start: list[bytes] = []
        self._after_cr = False
        self._name: bytes | None = None
        self._data: list[bytes] = []
        self._bytes_since_frame = 0

    def feed(self, chunk: bytes) -> list[Frame]:
        if not chunk:
            return []
        skip_lf, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        lines = (chunk.removeprefix(b"\n") if skip_lf else chunk).splitlines()
        unfinished = None if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._line_start:
            lines[0] = b"".join([*self._line_start, lines[0]])
            self._line_start = []
        if unfinished is not None:
            self._line_start.append(unfinished)
        frames = self._read(lines)
        self._bytes_since_frame = 0 if frames else self._bytes_since_frame + len(chunk)
        if self._bytes_since_frame > MAX_FRAME_BYTES:
            raise BadReply("invalid_reply", f"one event is larger than {MAX_FRAME_BYTES >> 20} MiB")
        return frames

    def close(self) -> list[Frame]:
        """The frame that was still open, since some providers end without a blank line. It may be cut."""
        return self._read([b"".join(self._line_start), b""])

    def _read(self, lines: list[bytes]) -> list[Frame]:
        frames: list[Frame] = []
        data = self._data
        for line in lines:
            if not line:
                if data and (joined := b"\n".join(data)):
                    frames.append((self._name, joined))
                data.clear()
                self._name = None
            elif line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif len(self.stray) < MAX_STRAY_BYTES and not line.startswith((b":", b"id:", b"retry:")):
                self.stray += line[:MAX_STRAY_BYTES]
        return frames


def encode_frames(frames: Iterable[Frame]) -> bytes:
    """Data is JSON, in which a line break is only white space, so each frame gets a single data line."""
    return b"".join(
        [
            b"event: %b\ndata: %b\n\n" % (name, data.replace(b"\n", b" "))
            if name
            else b"data: %b\n\n" % data.replace(b"\n", b" ")
            for name, data in frames
        ]
    )
