"""A reply or a refusal, as an OpenAI client expects it."""

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.prompt import Json, custom_input, given
from omniroute.wire.reply import Block, Reply, Stop, Usage
from omniroute.wire.writer import Writer, marked

_FINISH: dict[Stop | None, str] = {
    "end": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
    "filter": "content_filter",
}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatWriter(Writer):
    _calls_opened = 0

    def _start(self, reply: Reply) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def _open(self, index: int, block: Block) -> bytes:
        self._calls_opened += block.kind == "call"
        if block.kind != "call" or self._tool(block).kind == "custom":
            return b""
        return self._call_chunk({"id": block.id, "type": "function", "function": {"name": block.name, "arguments": ""}})

    def _deltas(self, index: int, block: Block, pieces: list[str]) -> bytes:
        if block.kind != "call":
            name = "content" if block.kind == "text" else "reasoning_content"
            return b"".join([self._chunk({name: piece}) for piece in pieces])
        if self._tool(block).kind == "custom":
            return b""
        return b"".join([self._call_chunk({"function": {"arguments": piece}}) for piece in pieces])

    def _close(self, index: int, block: Block, reply: Reply) -> bytes:
        if block.kind == "call" and self._tool(block).kind == "custom":
            return self._call_chunk(self._call(block))
        return b"" if block.pieces else self._deltas(index, block, ["{}"])

    def _end(self, reply: Reply, usage: Usage, estimated: bool) -> bytes:
        counted = {**self._head("chat.completion.chunk"), "choices": [], "usage": _usage(usage, estimated)}
        last = b"data: %b\n\n" % jsonio.encode(counted) if self._request.wants_usage else b""
        return self._chunk({}, _FINISH[reply.stop]) + last + b"data: [DONE]\n\n"

    def _whole(self, reply: Reply, usage: Usage, estimated: bool) -> Json:
        text, thought = reply.text(), reply.text("thought")
        calls = [self._call(block) for block in reply.calls.values()]
        message = {"role": "assistant", "content": text or (None if calls else "")}
        message |= given(reasoning_content=thought or None, tool_calls=calls or None)
        choice = {"index": 0, "message": message, "finish_reason": _FINISH[reply.stop], "logprobs": None}
        return {**self._head("chat.completion"), "choices": [choice], "usage": _usage(usage, estimated)}

    def _call(self, block: Block) -> Json:
        if self._tool(block).kind == "custom":
            return {
                "id": block.id,
                "type": "custom",
                "custom": {"name": block.name, "input": custom_input(block.content)},
            }
        return {
            "id": block.id,
            "type": "function",
            "function": {"name": block.name, "arguments": block.content or "{}"},
        }

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self._id}", "object": kind, "created": self._created_s, "model": self._model}

    def _call_chunk(self, piece: Json) -> bytes:
        return self._chunk({"tool_calls": [{"index": self._calls_opened - 1, **piece}]})

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        chunk = self._head("chat.completion.chunk")
        chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return b"data: %b\n\n" % jsonio.encode(chunk)


def _usage(usage: Usage, estimated: bool) -> Json:
    counted = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    return marked(counted, estimated)


def error_body(refusal: Refusal) -> bytes:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
    error = {"message": refusal.message, "type": kind, "param": refusal.field, "code": refusal.code}
    return jsonio.encode({"error": {**error, **refusal.details}})


def error_event(refusal: Refusal, reply_id: str, last_sent: bytes) -> bytes:
    return b"data: %b\n\n" % error_body(refusal)
