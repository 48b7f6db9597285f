"""A provider's reply."""

from typing import Any

import msgspec
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.wire.calls import add_delta, end_call
from omniroute.wire.prompt import Json, objects, read_arguments
from omniroute.wire.reply import OBJECT, BadReply, Reader, Stop, Tokens, Usage, counts, error_in, parsed

_STOPS: dict[str, Stop] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "filter"}
_DELTAS = {"text": "text_delta", "thinking": "thinking_delta", "signature": "signature_delta"}


class _Details(Struct):
    ephemeral_1h_input_tokens: Tokens = None
    thinking_tokens: Tokens = None


class _Usage(Struct):
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Json = {}
    content_block: Json = {}
    message: Json | str = {}
    usage: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class MessagesReader(Reader):
    def __init__(self, reply_id: str, *, wants_usage: bool) -> None:
        super().__init__(reply_id, wants_usage=wants_usage)
        self._message: Json | None = None
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[Any]] = {}
        self._open: set[int] = set()

    def read(self, data: bytes) -> None:
        event = parsed(_EVENT, data)
        if event.error or event.type == "error":
            raise error_in(parsed(OBJECT, data))
        if event.type == "message_start" and isinstance(event.message, dict):
            self._message = event.message
            self._count(event.message.get("usage"))
        elif self._message is None and event.type != "ping":
            usage = {"input_tokens": 0, "output_tokens": 0}
            blank = {"id": f"msg_{self._reply_id}", "type": "message", "role": "assistant", "model": "", "content": []}
            self._add("message_start", message={**blank, "usage": usage})
        match event.type:
            case "content_block_delta":
                self._read_delta(event.index, event.delta)
            case "content_block_start":
                self._begin(event.index, event.content_block)
            case "content_block_stop":
                self._open.discard(event.index)
                if block := self.reply.calls.get(event.index):
                    self.reply.add_arguments(block, None if block.pieces else self._blocks[event.index].get("input"))
                    end_call(block)
            case "message_delta" | "message_stop":
                data = self._read_ending(event, data)
        if event.type.isascii() and event.type.replace("_", "").isalpha():
            self.frames.append((event.type.encode(), data))

    def _add(self, kind: str, **fields: Any) -> None:
        """An event that the provider left out, and without which clients lose text."""
        self.read(jsonio.encode({"type": kind, **fields}))

    def _begin(self, index: int, block: Json) -> None:
        reply = self.reply
        self._blocks[index] = block
        self._open.add(index)
        match block:
            case {"type": "tool_use"}:
                reply.call(index, str(block.get("id") or ""), str(block.get("name") or ""))
            case {"type": "text" | "thinking" as kind}:
                reply.say("text" if kind == "text" else "thought", str(block.get(kind) or ""))
            case _:
                reply.output_chars += 1

    def _read_delta(self, index: int, delta: Json) -> None:
        reply = self.reply
        if index not in self._blocks:
            kind = "thinking" if "thinking" in delta else "text"
            self._add("content_block_start", index=index, content_block={"type": kind, kind: ""})
        for name, piece in delta.items():
            if name == "type" or not piece:
                continue
            self._pieces.setdefault((index, name), []).append(piece)
            if name in ("text", "thinking") and isinstance(piece, str):
                reply.say("text" if name == "text" else "thought", piece)
            elif name == "partial_json" and index in reply.calls:
                add_delta(reply, reply.calls[index], piece)
            else:
                reply.output_chars += 1

    def _read_ending(self, event: _Event, data: bytes) -> bytes:
        reply, reason = self.reply, event.delta.get("stop_reason")
        for index in sorted(self._open):
            self._add("content_block_stop", index=index)
        self._count(event.usage)
        if reason:
            reply.finish(_STOPS.get(str(reason), "end"))
            if reply.stop == "tool_calls" and reason == "end_turn":
                event.delta["stop_reason"], self.mended = "tool_use", True
                data = jsonio.encode({**parsed(OBJECT, data), "delta": event.delta})
            self._message = {**(self._message or {}), **event.delta}
        if event.type == "message_stop":
            if reply.stop is None and reply.output_chars:
                self._add("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 0})
                reply.usage = None
            reply.done = True
        return data

    def _count(self, found: Any) -> None:
        """The counts at the end add to those at the start, which alone would leave the output out."""
        if isinstance(found, dict):
            self._usage |= {name: value for name, value in found.items() if value or name not in self._usage}
        usage = counts(self._usage, _Usage) or _Usage()
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        if usage.input_tokens or read or written:
            thinking = (usage.output_tokens_details or _Details()).thinking_tokens or 0
            for_an_hour = min(written, (usage.cache_creation or _Details()).ephemeral_1h_input_tokens or 0)
            self.reply.usage = Usage(
                usage.input_tokens or 0, usage.output_tokens or 0, read, written, thinking, for_an_hour
            )

    def end(self) -> None:
        if not self.reply.done:
            self._add("message_stop")
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            if name == "citation":
                block["citations"] = pieces
            elif name == "partial_json":
                block["input"] = read_arguments("".join(map(str, pieces))) or {}
            else:
                block[name] = "".join(map(str, [block.get(name) or "", *pieces]))
        thinking: list[Json] = []
        for index, block in self._blocks.items():
            if block.get("type") in ("thinking", "redacted_thinking") and (
                seal := block.get("signature") or block.get("data")
            ):
                thinking.append(block)
                self.reply.signatures.append(str(seal))
            elif thinking and index in self.reply.calls:
                self.reply.held[self.reply.calls[index].id], thinking = thinking, []

    def unfold(self, body: bytes) -> list[bytes]:
        whole = parsed(OBJECT, body)
        if whole.get("error") or whole.get("type") == "error":
            raise error_in(whole)
        if not isinstance(whole.get("content"), list):
            raise BadReply("invalid_reply", "the reply has no content")
        ending = {"stop_reason": whole.get("stop_reason") or "end_turn", "stop_sequence": whole.get("stop_sequence")}
        events: list[Json] = [{"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}]
        for index, block in enumerate(objects(whole["content"])):
            deltas = [{"type": kind, name: block[name]} for name, kind in _DELTAS.items() if name in block]
            blank: Json = {name: "" for name in _DELTAS if name in block}
            if "input" in block:
                deltas.append({"type": "input_json_delta", "partial_json": jsonio.encode(block["input"]).decode()})
                blank["input"] = {}
            events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": ending, "usage": whole.get("usage") or {"output_tokens": 0}})
        return [jsonio.encode(event) for event in (*events, {"type": "message_stop"})]

    def assemble(self) -> bytes:
        return jsonio.encode({**(self._message or {}), "content": list(self._blocks.values()), "usage": self._usage})
