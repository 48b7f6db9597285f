"""A caller's request. Only what routing needs is read; the rest stays the caller's bytes."""

from collections.abc import Mapping
from math import ceil
from typing import Annotated, Any, Literal

import msgspec
from attrs import Factory, define, evolve, frozen
from msgspec import Meta, Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import invalid
from omniroute.wire.prompt import Prompt
from omniroute.wire.reply import BYTES_PER_TOKEN

Format = Literal["openai", "responses", "anthropic", "embeddings"]
TOKENS_PER_ATTACHMENT = 1000
MOST_CHARS_PER_TOKEN = 5
"""For ruling a target out, where a guess that is too high would refuse a request that fits."""
_NONE = Raw(b"")
PREFIX_BYTES = 2048
_CALLS = ("function_call", "custom_tool_call")
IMAGES = ("image", "image_url", "input_image")


class _Source(Struct, gc=False):
    type: Any = None
    data: Raw = _NONE


class _Node(Struct, gc=False):
    """A message, item or part of any format. The fields after `output` hold bytes that are not text."""

    type: Any = None
    role: Any = None
    content: Raw = _NONE
    output: Raw = _NONE
    source: _Source | str | None = None
    image_url: Raw = _NONE
    file: Raw = _NONE
    file_data: Raw = _NONE
    input_audio: Raw = _NONE
    signature: Raw = _NONE
    data: Raw = _NONE
    encrypted_content: Raw = _NONE


class _Message(_Node, kw_only=True, gc=False):
    role: str


class _Words(Struct, gc=False):
    text: Raw = _NONE


FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ANY = msgspec.json.Decoder()
_MODEL = msgspec.json.Decoder(Annotated[str, Meta(min_length=1, max_length=256)])
_MESSAGES = msgspec.json.Decoder(Annotated[list[_Message], Meta(min_length=1)])
_NODES = msgspec.json.Decoder(list[_Node | str])
_PARTS = msgspec.json.Decoder(list[_Words | str])
_STREAM = msgspec.json.Decoder(bool | None)
_OPTIONS = msgspec.json.Decoder(dict[str, Any] | None)
_LIMIT = msgspec.json.Decoder(Annotated[int, Meta(ge=0, le=10**9)] | None)
_IN_PROMPT_ORDER = ("tools", "system", "instructions", "messages", "input")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


@define
class _Survey:
    opaque_bytes: int = 0
    attachments: int = 0
    has_images: bool = False
    has_tools: bool = False

    def visit(self, nodes: list[Any], at: str, depth: int = 0) -> None:
        for index, node in enumerate(nodes):
            if isinstance(node, str):
                continue
            attached = len(node.image_url) + len(node.file) + len(node.file_data) + len(node.input_audio)
            if isinstance(node.source, _Source) and node.source.type == "base64":
                attached += len(node.source.data)
            self.opaque_bytes += attached + len(node.signature) + len(node.data) + len(node.encrypted_content)
            self.attachments += bool(attached)
            self.has_images |= node.type in IMAGES
            self.has_tools |= node.type == "additional_tools"
            if depth < 2 and _is_list(inner := node.content or node.output):
                path = f"{at}[{index}].{'content' if node.content else 'output'}"
                self.visit(jsonio.decode(_NODES, inner, at=path), path, depth + 1)


def head(raw: Raw) -> bytes:
    """A value's first byte, which tells its type."""
    return bytes(memoryview(raw)[:1])


def turns_field(format: Format) -> str:
    return "messages" if format in ("openai", "anthropic") else "input"


def _is_list(raw: Raw) -> bool:
    return head(raw) == b"["


@frozen
class Inbound:
    format: Format
    fields: Mapping[str, Raw]
    model: str
    stream: bool
    wants_usage: bool
    output_limit: int | None
    text_bytes: int
    attachments: int
    has_images: bool
    has_tools: bool
    opening: Raw
    """The content of the first user turn."""
    continues: bool
    """A model has spoken in it before."""
    headers: Mapping[str, str] = Factory(dict)
    """Those that go on to a target of the same format."""
    decoded: list[Prompt] = Factory(list)
    """The request in the neutral model, once some attempt has needed that."""

    @classmethod
    def chat(cls, **fields: object) -> "Inbound":
        """A request of our own making."""
        return cls.of("openai", FIELDS.decode(jsonio.encode(fields)))

    @classmethod
    def of(cls, format: Format, fields: Mapping[str, Raw], headers: Mapping[str, str] | None = None) -> "Inbound":
        def read(decoder: "msgspec.json.Decoder[Any]", name: str) -> Any:
            return jsonio.decode(decoder, fields.get(name, b"null"), at=name)

        main = turns_field(format)
        for required in ("model", main):
            if required not in fields:
                raise invalid(required, "is required")
        survey, turns = _Survey(), []
        if main == "messages":
            turns = read(_MESSAGES, main)
        elif head(fields[main]) not in (b"[", b'"'):
            raise invalid(main, "must be a string or a list")
        elif format == "responses" and _is_list(fields[main]):
            turns = [node for node in read(_NODES, main) if not isinstance(node, str)]
        survey.visit(turns, main)
        stream = bool(read(_STREAM, "stream")) and format != "embeddings"
        options = read(_OPTIONS, "stream_options") or {}
        size = sum(len(fields.get(name, b"")) for name in (main, "tools", "system", "instructions"))
        return cls(
            format,
            fields,
            read(_MODEL, "model"),
            stream,
            wants_usage=not stream or format != "openai" or bool(options.get("include_usage")),
            output_limit=next(
                (limit for name in _LIMIT_FIELDS if name in fields and (limit := read(_LIMIT, name))), None
            ),
            text_bytes=size - survey.opaque_bytes,
            attachments=survey.attachments,
            has_images=survey.has_images,
            has_tools=survey.has_tools or len(fields.get("tools", b"")) > len("[    ]"),
            opening=next((turn.content for turn in turns if turn.role == "user"), fields[main]),
            continues=any(turn.role in ("assistant", "tool") or turn.type in _CALLS for turn in turns),
            headers=headers or {},
        )

    def value(self, name: str) -> Any:
        return jsonio.decode(_ANY, self.fields[name]) if name in self.fields else None

    def whole(self) -> "Inbound":
        """The same request, not streamed."""
        return evolve(self, stream=False, wants_usage=True)

    def followed_by(self, text: str) -> "Inbound":
        """The same request with one more user turn."""
        main = turns_field(self.format)
        turns = self.value(main)
        turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
        longer = {**self.fields, main: Raw(jsonio.encode([*turns, {"role": "user", "content": text}]))}
        return evolve(Inbound.of(self.format, longer, self.headers), stream=self.stream, wants_usage=self.wants_usage)

    def opening_words(self) -> bytes:
        """The same on every turn, though clients move cache markers and turn a lone text part into a string."""
        if not _is_list(self.opening):
            return bytes(self.opening)
        try:
            return b"".join([part.text for part in _PARTS.decode(self.opening) if isinstance(part, _Words)])
        except msgspec.DecodeError:
            return b""

    def prefix(self) -> bytes:
        """How the prompt begins, as a provider's cache sees it."""
        first = next(self.fields[name] for name in _IN_PROMPT_ORDER[not self.has_tools :] if name in self.fields)
        return bytes(memoryview(first)[:PREFIX_BYTES])

    def mentions(self, text: bytes) -> bool:
        return any(text in bytes(raw) for raw in self.fields.values())

    def marks_cache(self) -> bool:
        """Markers stand at the ends of the system prompt, the tools and the history, so only those are searched."""
        ends = (bytes(memoryview(raw)[-PREFIX_BYTES:]) for raw in self.fields.values())
        return "cache_control" in self.fields or any(b'"cache_control"' in end for end in ends)

    def choices(self) -> int:
        return count if "n" in self.fields and isinstance(count := self.value("n"), int) and count > 1 else 1

    def thinking_tokens(self) -> int:
        match self.value("thinking"):
            case {"budget_tokens": int(tokens)}:
                return tokens
        return 0

    def estimate_prompt_tokens(self) -> int:
        """Some clients write each accented or Cyrillic letter as six bytes of JSON, where UTF-8 has two or three."""
        sample = self._sample()
        in_utf8 = 1 - 3.5 * sample.count(b"\\u") / len(sample)
        return ceil(self.text_bytes * in_utf8 / BYTES_PER_TOKEN) + self.attachments * TOKENS_PER_ATTACHMENT

    def fewest_prompt_tokens(self) -> int:
        """0 for embeddings, whose window holds for each input apart."""
        sample = self._sample()
        chars = (len(sample.decode(errors="ignore")) - 5 * sample.count(b"\\u")) / len(sample)
        return 0 if self.format == "embeddings" else max(0, int(self.text_bytes * chars / MOST_CHARS_PER_TOKEN))

    def _sample(self) -> bytes:
        history = memoryview(self.fields.get("messages") or self.fields["input"])
        return b"".join(
            [history[start : start + 1024] for start in range(0, len(history), max(len(history) // 8, 1024))]
        )
