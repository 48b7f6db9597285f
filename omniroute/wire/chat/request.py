"""A caller's request. It passes through unparsed, but for the fields that we read or change."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from attrs import frozen
from msgspec import Meta, Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import invalid
from omniroute.wire.events import BYTES_PER_TOKEN

TOKENS_PER_ATTACHMENT = 1000
_ATTACHMENT = re.compile(rb";base64,[A-Za-z0-9+/=\\]{64,}")


class _Message(Struct, gc=False):
    role: str


_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_MODEL = msgspec.json.Decoder(Annotated[str, Meta(min_length=1, max_length=256)])
_MESSAGES = msgspec.json.Decoder(Annotated[list[_Message], Meta(min_length=1)])
_STREAM = msgspec.json.Decoder(bool | None)
_STREAM_OPTIONS = msgspec.json.Decoder(dict[str, Any] | None)


@frozen
class ChatRequest:
    fields: Mapping[str, Raw]
    model: str
    stream: bool
    stream_options: Mapping[str, Any]

    @classmethod
    def parse(cls, body: bytes) -> "ChatRequest":
        fields = jsonio.decode(_FIELDS, body)
        for required in ("model", "messages"):
            if required not in fields:
                raise invalid(required, "is required")
        jsonio.decode(_MESSAGES, fields["messages"], at="messages")
        stream_options = jsonio.decode(_STREAM_OPTIONS, fields.get("stream_options", b"null"), at="stream_options")
        return cls(
            fields,
            jsonio.decode(_MODEL, fields["model"], at="model"),
            bool(jsonio.decode(_STREAM, fields.get("stream", b"null"), at="stream")),
            stream_options or {},
        )

    @property
    def wants_usage(self) -> bool:
        return not self.stream or bool(self.stream_options.get("include_usage"))

    def body_for(self, model: str, *, takes_stream_options: bool) -> bytes:
        """Made afresh from the caller's own fields, so that no attempt can taint the next."""
        fields: dict[str, object] = {**self.fields, "model": model, "stream": self.stream}
        fields.pop("stream_options", None)
        if self.stream and takes_stream_options:
            fields["stream_options"] = {**self.stream_options, "include_usage": True}
        return jsonio.encode(fields)

    def estimate_prompt_tokens(self) -> int:
        prompt = b"".join(self.fields.get(name, b"") for name in ("messages", "tools"))
        text, attachments = _ATTACHMENT.subn(b"", prompt)
        return -(-len(text) // BYTES_PER_TOKEN) + attachments * TOKENS_PER_ATTACHMENT
