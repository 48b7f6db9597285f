"""A reply or a refusal, as an Anthropic client expects it."""

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.prompt import Json, read_arguments
from omniroute.wire.reply import BadReply, Block, Reply, Stop, Usage
from omniroute.wire.writer import Writer, marked, named_event

PING = named_event("ping")
_STOPS: dict[Stop | None, str] = {
    "end": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "filter": "refusal",
}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%%b}}\n\n'
_DELTA_NAMES = {
    "text": b'"text_delta","text"',
    "thought": b'"thinking_delta","thinking"',
    "call": b'"input_json_delta","partial_json"',
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class MessagesWriter(Writer):
    def _start(self, reply: Reply) -> bytes:
        return named_event("message_start", message=self._message([], None, _usage(Usage())))

    def _open(self, index: int, block: Block) -> bytes:
        return named_event("content_block_start", index=index, content_block=_block(block, "", {}))

    def _deltas(self, index: int, block: Block, pieces: list[str]) -> bytes:
        template, encode = _DELTA % (index, _DELTA_NAMES[block.kind]), jsonio.encode
        return b"".join([template % encode(piece) for piece in pieces])

    def _close(self, index: int, block: Block, reply: Reply) -> bytes:
        _input(block, reply)
        return named_event("content_block_stop", index=index)

    def _end(self, reply: Reply, usage: Usage, estimated: bool) -> bytes:
        delta = {"stop_reason": _STOPS[reply.stop], "stop_sequence": None}
        return named_event("message_delta", delta=delta, usage=marked(_usage(usage), estimated)) + named_event(
            "message_stop"
        )

    def _whole(self, reply: Reply, usage: Usage, estimated: bool) -> Json:
        content = [_block(block, block.content, _input(block, reply)) for block in reply.blocks]
        return self._message(content, _STOPS[reply.stop], marked(_usage(usage), estimated))

    def _message(self, content: list[Json], stop: str | None, usage: Json) -> Json:
        head = {"id": f"msg_{self._id}", "type": "message", "role": "assistant", "model": self._model}
        return {**head, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def _block(block: Block, text: str, arguments: Json) -> Json:
    if block.kind == "call":
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
    return (
        {"type": "text", "text": text}
        if block.kind == "text"
        else {"type": "thinking", "thinking": text, "signature": ""}
    )


def _input(block: Block, reply: Reply) -> Json:
    """This format cannot carry arguments that are not an object, unless its stop reason says that they were cut."""
    arguments = read_arguments(block.content) if block.kind == "call" else {}
    if arguments is None and reply.stop != "length":
        raise BadReply("invalid_reply", "a tool call's arguments are not a JSON object")
    return arguments or {}


def _usage(usage: Usage) -> Json:
    counted = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
    }
    return {**counted, "output_tokens_details": {"thinking_tokens": usage.reasoning}} if usage.reasoning else counted


def error_body(refusal: Refusal) -> bytes:
    kind = _ERROR_TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "api_error")
    message = refusal.message
    if refusal.code == "context_length_exceeded" and not message.startswith("prompt is too long"):
        message = f"prompt is too long. {message}"  # Clients compact their history on these words.
    return jsonio.encode(
        {"type": "error", "error": {"type": kind, "message": message, "code": refusal.code, **refusal.details}}
    )


def error_event(refusal: Refusal, reply_id: str, last_sent: bytes) -> bytes:
    return b"event: error\ndata: %b\n\n" % error_body(refusal)
