"""What the writers of the callers' formats share."""

from collections.abc import Iterator

from omniroute.base import jsonio
from omniroute.wire.inbound import Inbound
from omniroute.wire.prompt import Json, Tool
from omniroute.wire.reply import Block, Reply, Usage

_UNKNOWN_TOOL = Tool("", None, None)


class Writer:
    """Puts a `Reply` into a caller's format: `stream` any number of times and then `finish`, or `whole`."""

    def __init__(self, request: Inbound, reply_id: str, model: str, now_ms: int) -> None:
        self._request = request
        self._id = reply_id
        self._model = model
        self._created_s = now_ms // 1000
        self._started = False

    def stream(self, reply: Reply) -> bytes:
        return b"".join(self._news(reply))

    def finish(self, reply: Reply, usage: Usage, *, estimated: bool) -> bytes:
        return b"".join([*self._news(reply), *self._start_once(reply), self._end(reply, usage, estimated)])

    def whole(self, reply: Reply, usage: Usage, *, estimated: bool) -> bytes:
        return jsonio.encode(self._whole(reply, usage, estimated))

    def _news(self, reply: Reply) -> Iterator[bytes]:
        for index, block, begins, pieces in reply.advance():
            if begins:
                yield from self._start_once(reply)
                yield self._open(index, block)
            if pieces:
                yield self._deltas(index, block, pieces)
            if block.closed:
                yield self._close(index, block, reply)

    def _start_once(self, reply: Reply) -> Iterator[bytes]:
        if not self._started:
            self._started = True
            yield self._start(reply)

    def _tool(self, block: Block) -> Tool:
        return self._request.decoded[0].tools.get(block.name, _UNKNOWN_TOOL)

    def _start(self, reply: Reply) -> bytes:
        raise NotImplementedError

    def _open(self, index: int, block: Block) -> bytes:
        raise NotImplementedError

    def _deltas(self, index: int, block: Block, pieces: list[str]) -> bytes:
        raise NotImplementedError

    def _close(self, index: int, block: Block, reply: Reply) -> bytes:
        raise NotImplementedError

    def _end(self, reply: Reply, usage: Usage, estimated: bool) -> bytes:
        raise NotImplementedError

    def _whole(self, reply: Reply, usage: Usage, estimated: bool) -> Json:
        raise NotImplementedError


def named_event(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), jsonio.encode({"type": kind, **fields}))


def marked(usage: Json, estimated: bool) -> Json:
    return {**usage, "estimated": True} if estimated else usage
