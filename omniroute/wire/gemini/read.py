"""A provider's reply."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from omniroute.wire.prompt import Json, given
from omniroute.wire.reply import OBJECT, BadReply, Reader, Stop, Tokens, Usage, counts, error_in, parsed

_FILTERED = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys((*_FILTERED, *(f"IMAGE_{reason}" for reason in _FILTERED)), "filter"),
}
"""Any other reason, such as MALFORMED_FUNCTION_CALL, is a failure."""


class _Usage(Struct, rename="camel"):
    prompt_token_count: Tokens = None
    tool_use_prompt_token_count: Tokens = None
    cached_content_token_count: Tokens = None
    candidates_token_count: Tokens = None
    thoughts_token_count: Tokens = None


class _Call(Struct):
    name: str
    id: str | None = None
    args: Json | None = None


class _Part(Struct, rename="camel", gc=False):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None
    inline_data: Any = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Chunk(Struct, rename="camel", gc=False):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Json | None = None
    usage_metadata: Any = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_CHUNKS = msgspec.json.Decoder(list[Raw])


class GeminiReader(Reader):
    def read(self, data: bytes) -> None:
        reply, chunk = self.reply, parsed(_CHUNK, data)
        if chunk.error:
            raise error_in(parsed(OBJECT, data))
        if chunk.usage_metadata and (usage := counts(chunk.usage_metadata, _Usage)):
            prompt = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
            thoughts = usage.thoughts_token_count or 0
            output, read = (usage.candidates_token_count or 0) + thoughts, usage.cached_content_token_count
            reply.usage = Usage.within(prompt, output, read=read, written=None, reasoning=thoughts) or reply.usage
        if (chunk.prompt_feedback or {}).get("blockReason"):
            reply.finish("filter")
        for candidate in (chunk.candidates or ())[:1]:
            for part in (candidate.content or _Content()).parts or ():
                self._read_part(part)
            reason = candidate.finish_reason
            if reason in _STOPS:
                reply.finish(_STOPS[reason])
            elif reason and reason != "FINISH_REASON_UNSPECIFIED":
                raise BadReply(
                    "invalid_reply", f"the model stopped with {reason}. {candidate.finish_message or ''}".strip()
                )
        self.frames.append((None, b""))

    def _read_part(self, part: _Part) -> None:
        reply = self.reply
        if call := part.function_call:
            block = reply.call(len(reply.calls), call.id, call.name)
            reply.add_arguments(block, call.args)
            block.closed = True
            if held := given(id=call.id, thoughtSignature=part.thought_signature):
                reply.held[block.id] = held
        elif part.text:
            reply.say("thought" if part.thought else "text", part.text)
        elif part.inline_data:
            raise BadReply(
                "invalid_reply", "the model answered with an image or a sound, which this format cannot carry"
            )

    def unfold(self, body: bytes) -> list[bytes]:
        """Without `alt=sse`, which some proxies drop, a stream is one JSON list."""
        return [bytes(chunk) for chunk in parsed(_CHUNKS, body)] if body.startswith(b"[") else [body]
