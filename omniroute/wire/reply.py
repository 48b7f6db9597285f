"""What a model's reply says, whatever format it came in."""

import secrets
from collections.abc import Hashable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from attrs import Factory, define
from msgspec import Meta, Raw

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.prompt import Json
from omniroute.wire.provider_errors import read_error

T = TypeVar("T")
BYTES_PER_TOKEN = 4
"""For estimates, which are always marked as such."""
MAX_BLOCKS = 10_000

Frame = tuple[bytes | None, bytes]
"""A server-sent event's name, if it has one, and its data."""
Tokens = Annotated[int, Meta(ge=0, le=10**9)] | None
Stop = Literal["end", "length", "tool_calls", "filter"]
ReplyFault = Literal["error_in_reply", "invalid_reply", "cut"]
OBJECT = msgspec.json.Decoder(Json)


class Usage(NamedTuple):
    """Token counts by the way they are priced. `input` is fresh input only. `output` includes `reasoning`, and
    `cache_write` includes the dearer `cache_write_1h`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @classmethod
    def within(cls, prompt: int, output: int, *, read: Tokens, written: Tokens, reasoning: Tokens) -> "Usage | None":
        """From counts in which the prompt includes the cached tokens. No prompt has none: that is no count."""
        cache_read = min(prompt, read or 0)
        cache_write = min(prompt - cache_read, written or 0)
        usage = cls(prompt - cache_read - cache_write, output, cache_read, cache_write, min(reasoning or 0, output))
        return usage if prompt else None


class BadReply(Exception):
    """The provider answered with success, but the body is an error, nonsense or incomplete."""

    def __init__(self, fault: ReplyFault, message: str, *, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.fault: ReplyFault = fault
        self.message = message
        self.status = status
        self.code = code


@define
class Block:
    kind: Literal["text", "thought", "call"]
    pieces: list[str] = Factory(list)
    """Of the text, or of a call's arguments."""
    id: str = ""
    name: str = ""
    closed: bool = False

    @property
    def content(self) -> str:
        return "".join(self.pieces)


@define
class Reply:
    blocks: list[Block] = Factory(list)
    calls: dict[Hashable, Block] = Factory(dict)
    """By whatever the provider tells its calls apart with."""
    output_chars: int = 0
    usage: Usage | None = None
    stop: Stop | None = None
    done: bool = False
    """The stream's last event has come."""
    held: dict[str, Any] = Factory(dict)
    """By call id, the reasoning that the provider will want back."""
    signatures: list[str] = Factory(list)
    vectors: list[Raw] = Factory(list)
    _call_ids: set[str] = Factory(set)
    _cursor: int = 0
    _pieces_given: int | None = None

    def say(self, kind: Literal["text", "thought"], text: str) -> None:
        self.output_chars += len(text)
        if self.blocks and self.blocks[-1].kind == kind:
            self.blocks[-1].pieces.append(text)
        elif text and not (self.calls and text.isspace()):
            self._begin(Block(kind, [text]))

    def call(self, key: Hashable, call_id: str | None, name: str) -> Block:
        self.output_chars += len(name) + 1
        if not call_id or call_id in self._call_ids:
            call_id = f"call_{secrets.token_hex(12)}"
        self._call_ids.add(call_id)
        block = self.calls[key] = Block("call", id=call_id, name=name)
        self._begin(block)
        return block

    def add_arguments(self, block: Block, arguments: Any) -> None:
        if arguments:
            block.pieces.append(arguments if isinstance(arguments, str) else jsonio.encode(arguments).decode())
            self.output_chars += len(block.pieces[-1])

    def finish(self, stop: Stop) -> None:
        """Some providers call a tool and still say that they simply stopped, or the other way round."""
        self.stop = ("tool_calls" if self.calls else "end") if stop in ("end", "tool_calls") else stop

    def text(self, kind: Literal["text", "thought"] = "text") -> str:
        return "".join(block.content for block in self.blocks if block.kind == kind)

    def close(self) -> None:
        for block in self.blocks:
            block.closed = True
            if block.kind == "call" and not block.name:
                raise BadReply("invalid_reply", "a tool call has no name")

    def advance(self) -> Iterator[tuple[int, Block, bool, list[str]]]:
        """What is new, strictly block after block, though the provider may interleave its calls.

        Gives a block's index, the block, whether it begins here, and its new pieces. It ends here if it is `closed`.
        """
        while self._cursor < len(self.blocks):
            block = self.blocks[self._cursor]
            if not (block.closed or (block.pieces and (block.name or block.kind != "call"))):
                return  # A call's name may not be whole before its arguments begin.
            yield self._cursor, block, self._pieces_given is None, block.pieces[self._pieces_given :]
            self._pieces_given = len(block.pieces)
            if not block.closed:
                return
            self._cursor, self._pieces_given = self._cursor + 1, None

    def _begin(self, block: Block) -> None:
        if len(self.blocks) >= MAX_BLOCKS:
            raise BadReply("invalid_reply", f"the reply has more than {MAX_BLOCKS} parts")
        if self.blocks and self.blocks[-1].kind != "call":
            self.blocks[-1].closed = True
        self.blocks.append(block)


class Reader:
    """Reads a provider's frames into a `Reply`, and keeps them, mended, for a caller of the same format."""

    def __init__(self, reply_id: str, *, wants_usage: bool) -> None:
        self.reply = Reply()
        self.frames: list[Frame] = []
        self.mended = False
        self._reply_id = reply_id
        self._wants_usage = wants_usage

    @property
    def complete(self) -> bool:
        return self.reply.stop is not None

    def read(self, data: bytes) -> None:
        raise NotImplementedError

    def unfold(self, body: bytes) -> list[bytes]:
        """A whole reply as the stream that it could have been."""
        return [body]

    def end(self) -> None:
        """Called once a complete reply has been read."""

    def assemble(self) -> bytes:
        """The stream as one reply in the provider's own format."""
        raise NotImplementedError


def parsed(decoder: "msgspec.json.Decoder[T]", data: bytes | Raw) -> T:
    try:
        return jsonio.decode(decoder, data)
    except Refusal as refusal:
        raise BadReply("invalid_reply", refusal.message) from None


def counts(found: Any, kind: type[T]) -> T | None:
    """Usage that cannot be read is missing usage, not a failed reply."""
    try:
        return msgspec.convert(found, kind, strict=False)
    except msgspec.ValidationError:
        return None


def error_in(found: Any) -> BadReply:
    error = read_error(found)
    return BadReply("error_in_reply", error.message, status=error.status, code=error.code)
