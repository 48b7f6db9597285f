"""Decides which bytes go to the caller, and when."""

from collections.abc import Mapping

from omniroute.base import jsonio
from omniroute.wire.provider_errors import read_error_body
from omniroute.wire.reply import BadReply, Frame, Reader, Usage
from omniroute.wire.sse import SseParser, encode_frames
from omniroute.wire.writer import Writer

MAX_REPLY_BYTES = 64 << 20


class ReplyRelay:
    """Holds a reply's opening until real output comes, so that an early failure can still fall back, and holds its
    ending until `finish`, so that it can be accounted for before the caller sees it end.

    With no writer, the provider's own frames go on. It may answer in either mode, whichever was asked for.
    """

    def __init__(self, reader: Reader, writer: Writer | None, *, stream: bool, aliases: Mapping[str, str]) -> None:
        self.reader = reader
        self.failure: BadReply | None = None
        """Set by `feed`, which still returns the output that came before the failure."""
        self._writer = writer
        self._stream = stream
        self._aliases = [(jsonio.encode(alias), jsonio.encode(name)) for alias, name in aliases.items()]
        self._sse: SseParser | None = None
        self._whole: list[bytes] = []
        self._held_bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        """The bytes to send now."""
        reader, ready = self.reader, b""
        self._held_bytes += len(chunk)
        settled = 0
        try:
            if max(self._held_bytes, reader.reply.output_chars) > MAX_REPLY_BYTES:
                raise BadReply("invalid_reply", f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
            if self._sse is None and not self._whole:
                chunk = chunk.lstrip(b" \t\r\n\xef\xbb\xbf")
                if chunk and not chunk.startswith((b"{", b"[", b"<")):  # Content-Type is too often wrong to go by.
                    self._sse = SseParser()
            if self._sse is None:
                self._whole += [chunk] if chunk else []
                return b""
            for _, data in self._sse.feed(chunk):
                self._read(data)
                if reader.reply.stop is None and reader.reply.output_chars:
                    settled = len(reader.frames)
        except BadReply as failure:
            self.failure = failure
        if self._stream and settled:
            frames, reader.frames[:settled] = reader.frames[:settled], []
            try:
                ready = self._writer.stream(reader.reply) if self._writer else encode_frames(frames)
            except BadReply as failure:
                self.failure = failure
            self._held_bytes = 0
        return ready

    def complete(self) -> None:
        """Call it once the provider has no more. Raises `BadReply` unless the reply is complete."""
        if self._whole:
            self._whole = [self._restored(b"".join(self._whole))]
            for data in self.reader.unfold(self._whole[0]):
                self._read(data)
        elif self._sse is not None:
            self._read_last(self._sse.close())
        if not self.reader.complete:
            if self._sse and self._sse.stray.startswith((b"{", b"[")):  # Gemini ends a stream with a bare JSON error.
                error = read_error_body(bytes(self._sse.stray))
                raise BadReply("error_in_reply", error.message, status=error.status, code=error.code)
            raise BadReply("cut", "the reply ended before the model had finished")
        if self._writer and self.reader.reply.output_chars and not self.reader.reply.blocks:
            raise BadReply("invalid_reply", "the reply holds only what the caller's format cannot carry")
        self.reader.end()

    def finish(self, usage: Usage, *, estimated: bool) -> bytes:
        """The rest of a complete reply."""
        reader, writer = self.reader, self._writer
        if writer is not None:
            reader.reply.close()
            return (writer.finish if self._stream else writer.whole)(reader.reply, usage, estimated=estimated)
        if self._stream:
            return encode_frames(reader.frames)
        return self._whole[0] if self._whole and not reader.mended else reader.assemble()

    def _read(self, data: bytes) -> None:
        if not self.reader.reply.done:
            self.reader.read(self._restored(data) if self._aliases else data)

    def _read_last(self, frames: list[Frame]) -> None:
        try:
            for _, data in frames:
                self._read(data)
        except BadReply as failure:
            if failure.fault != "invalid_reply":  # Half a frame is a cut.
                raise

    def _restored(self, data: bytes) -> bytes:
        """An alias ends in a hash and is matched with its quotes, so it is found only where it is a whole value."""
        for alias, name in self._aliases:
            data = data.replace(alias, name)
        return data
