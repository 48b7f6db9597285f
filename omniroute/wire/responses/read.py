"""A provider's reply."""

from typing import Any

import msgspec
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.wire.prompt import Json, objects
from omniroute.wire.reply import OBJECT, BadReply, Reader, Tokens, Usage, counts, error_in, parsed
from omniroute.wire.responses.events import item_events

_TEXTS = {"response.output_text.delta", "response.refusal.delta"}
_THOUGHTS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}


class _Details(Struct):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class _Usage(Struct):
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class ResponsesReader(Reader):
    """The reply gets our own id, since we hold its history and the next turn may go to another provider."""

    def __init__(self, reply_id: str, *, wants_usage: bool) -> None:
        super().__init__(reply_id, wants_usage=wants_usage)
        self.mended = True
        self._items: dict[int, Json] = {}
        self._streamed: set[int] = set()
        self._response: Json = {}

    def read(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        reply, event = self.reply, parsed(_EVENT, data)
        kind, index = event.type, event.output_index
        if event.error or kind == "error":
            raise error_in(parsed(OBJECT, data))
        if isinstance(event.delta, str):
            self._streamed.add(index)
            if kind in _TEXTS or kind in _THOUGHTS:
                reply.say("text" if kind in _TEXTS else "thought", event.delta)
            elif index in reply.calls:
                reply.add_arguments(reply.calls[index], event.delta)
            else:
                reply.output_chars += len(event.delta)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            reply.say("thought", "\n\n")
        elif event.item is not None:
            self._read_item(index, event.item, done=kind == "response.output_item.done")
        elif event.response is not None:
            self._read_response(kind, event.response)
            data = jsonio.encode({**parsed(OBJECT, data), "response": self._response})
        if kind.isascii() and kind.isprintable():
            self.frames.append((kind.encode(), data))

    def _read_item(self, index: int, item: Json, *, done: bool) -> None:
        """An item that came with no deltas is read from its final form."""
        reply, kind = self.reply, item.get("type")
        if kind == "function_call" and index not in reply.calls:
            reply.call(index, str(item.get("call_id") or ""), str(item.get("name") or ""))
        if not done or index in self._items:
            return
        self._items[index] = item
        if block := reply.calls.get(index):
            reply.add_arguments(block, None if block.pieces else item.get("arguments"))
            block.closed = item.get("status") != "incomplete"
        elif index not in self._streamed:
            reply.output_chars += kind not in ("message", "reasoning")
            for part in objects(item.get("content")) or objects(item.get("summary")):
                reply.say(
                    "thought" if kind == "reasoning" else "text", str(part.get("text") or part.get("refusal") or "")
                )

    def _read_response(self, kind: str, response: Json) -> None:
        self._response = response | {"id": f"resp_{self._reply_id}"}
        usage = counts(response.get("usage"), _Usage) or _Usage()
        prompt, output = usage.input_tokens or 0, usage.output_tokens or 0
        cached, spent = usage.input_tokens_details or _Details(), usage.output_tokens_details or _Details()
        self.reply.usage = Usage.within(
            prompt,
            output,
            read=cached.cached_tokens,
            written=cached.cache_write_tokens,
            reasoning=spent.reasoning_tokens,
        )
        if kind == "response.failed" or response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise error_in(response.get("error") or "the response failed")
        if kind not in ("response.completed", "response.incomplete"):
            return
        for index, item in enumerate(objects(response.get("output"))):
            if index not in self._items:  # Codex takes its items from these events alone.
                self.read(jsonio.encode({"type": "response.output_item.done", "output_index": index, "item": item}))
        self._response["output"] = response.get("output") or list(self._items.values())
        if isinstance(response.get("usage"), dict):
            response["usage"].setdefault("total_tokens", prompt + output)
        match response.get("incomplete_details"):
            case {"reason": "content_filter"}:
                self.reply.finish("filter")
            case details:
                self.reply.finish("length" if details or kind == "response.incomplete" else "end")
        self.reply.done = True

    def end(self) -> None:
        reasoning: list[Json] = []
        for index, item in sorted(self._items.items(), key=lambda entry: entry[0]):
            if item.get("type") == "reasoning":
                self.reply.signatures.append(str(item.get("encrypted_content") or item.get("id")))
                reasoning += [item] if item.get("encrypted_content") or item.get("content") else []
            elif reasoning and index in self.reply.calls:
                self.reply.held[self.reply.calls[index].id], reasoning = reasoning, []

    def unfold(self, body: bytes) -> list[bytes]:
        whole = parsed(OBJECT, body)
        if whole.get("error"):
            raise error_in(whole)
        if not isinstance(whole.get("output"), list) or whole.get("status") in ("queued", "in_progress"):
            raise BadReply("invalid_reply", "the reply has no finished output")
        opening: Json = {**whole, "status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": opening}]
        events += [event for index, item in enumerate(objects(whole["output"])) for event in item_events(index, item)]
        ending = "response.incomplete" if whole.get("status") == "incomplete" else "response.completed"
        events.append({"type": ending, "response": whole})
        return [jsonio.encode({**event, "sequence_number": number}) for number, event in enumerate(events)]

    def assemble(self) -> bytes:
        return jsonio.encode(self._response)
