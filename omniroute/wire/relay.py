"""Decides which of a provider's bytes go to the caller, and when."""

from omniroute.wire.chat.reply import DONE, ChatWatcher, assemble, unfold
from omniroute.wire.events import BadReply
from omniroute.wire.sse import Frame, SseParser, encode_frames

MAX_HELD_BYTES = 64 << 20


class ReplyRelay:
    """Holds a reply's opening until real output comes, so that an early failure can still fall back, and holds its
    ending until `finish`, so that it can be accounted for before the caller sees it end.

    The provider may answer in either mode, whichever was asked for.
    """

    def __init__(self, *, stream: bool, wants_usage: bool) -> None:
        self.watcher = ChatWatcher()
        self.failure: BadReply | None = None
        """Set by `feed`, which still returns the output that came before the failure."""
        self._stream = stream
        self._wants_usage = wants_usage
        self._sse: SseParser | None = None
        self._whole: list[bytes] = []
        self._held: list[Frame] = []
        self._held_bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        """The bytes to send now."""
        self._held_bytes += len(chunk)
        ready: list[Frame] = []
        try:
            if self._held_bytes > MAX_HELD_BYTES:
                raise BadReply("invalid_reply", f"the reply is larger than {MAX_HELD_BYTES >> 20} MiB")
            if self._sse is None and not self._whole:
                chunk = chunk.lstrip(b" \t\r\n\xef\xbb\xbf")
                if chunk and not chunk.startswith((b"{", b"[", b"<")):  # Content-Type is too often wrong to go by.
                    self._sse = SseParser()
            if self._sse is not None:
                self._watch(self._sse.feed(chunk), ready)
            elif chunk:
                self._whole.append(chunk)
        except BadReply as failure:
            self.failure = failure
        if ready:
            self._held_bytes = 0
        return encode_frames(ready)

    def finish(self) -> bytes:
        """The rest of the reply, once the provider has no more. Raises `BadReply` unless the reply is complete."""
        ready: list[Frame] = []
        whole = b"".join(self._whole)
        if whole:
            self._watch(unfold(whole), ready)
        elif self._sse is not None:
            try:
                self._watch(self._sse.close(), ready)
            except BadReply as failure:
                if failure.fault != "invalid_reply":  # Half a frame is a cut, which the check below judges.
                    raise
        if not self.watcher.complete:
            raise BadReply("cut", "the reply ended before the model had finished")
        if self._stream:
            return encode_frames([*ready, *self._held, (None, DONE)])
        return whole or assemble(self._held)

    def _watch(self, frames: list[Frame], ready: list[Frame]) -> None:
        watcher, held = self.watcher, self._held
        for frame in frames:
            if watcher.done:
                break
            only_usage = watcher.watch(frame[1])
            if watcher.done or (only_usage and not self._wants_usage):
                continue
            held.append(frame)
            if self._stream and watcher.output_chars and not watcher.complete:
                ready += held
                held.clear()
