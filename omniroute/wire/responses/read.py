"""A provider's reply."""

from itertools import count
from typing import Any

import msgspec
from attrs import define
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.wire.calls import add_delta, end_call
from omniroute.wire.prompt import Json, objects
from omniroute.wire.reply import OBJECT, BadReply, Block, Reader, Tokens, Usage, counts, error_in, parsed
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
    item_id: str | None = None
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


@define
class _Item:
    index: int
    label: str
    """Providers get an item's index and id wrong from one event to the next, but never this."""
    call: Block | None = None
    streamed: bool = False
    whole: Json | None = None


def _label(item: Json) -> str:
    return str(item.get("call_id") or item.get("type"))


class ResponsesReader(Reader):
    """The reply gets our own id, since we hold its history and the next turn may go to another provider."""

    def __init__(self, reply_id: str, *, wants_usage: bool) -> None:
        super().__init__(reply_id, wants_usage=wants_usage)
        self.mended = True
        self._items: list[_Item] = []
        self._latest: dict[int | str | None, _Item] = {}
        """By index, by label, and a call by its id too."""
        self._response: Json = {}

    def read(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        reply, event = self.reply, parsed(_EVENT, data)
        kind, index = event.type, event.output_index
        if event.error or kind == "error":
            raise error_in(parsed(OBJECT, data))
        if isinstance(event.delta, str):
            item = self._latest.get(event.item_id) or self._latest.get(index)
            if kind in _TEXTS or kind in _THOUGHTS:
                label = "message" if kind in _TEXTS else "reasoning"
                (item if item and item.label == label else self._begin(index, {"type": label})).streamed = True
                reply.say("text" if kind in _TEXTS else "thought", event.delta)
            elif item and item.call:
                add_delta(reply, item.call, event.delta)
            else:
                reply.output_chars += len(event.delta)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            reply.say("thought", "\n\n")
        elif event.item is not None:
            done = kind == "response.output_item.done"
            item = self._latest.get(index)
            if done and not (item and item.label == _label(event.item)):
                item = self._latest.get(_label(event.item)) if event.item.get("call_id") else None
            if item is None or item.label != _label(event.item) or (item.whole and item.whole != event.item):
                item = self._begin(index, event.item)
            if done and item.whole is None:
                self._end_item(item, event.item)
        elif event.response is not None:
            self._read_response(kind, event.response)
            data = jsonio.encode({**parsed(OBJECT, data), "response": self._response})
        if kind.isascii() and kind.isprintable():
            self.frames.append((kind.encode(), data))

    def _begin(self, index: int, opening: Json) -> _Item:
        self._items.append(item := _Item(index, _label(opening)))
        self._latest[index] = self._latest[item.label] = item
        if opening.get("type") == "function_call":
            item.call = self.reply.call(id(item), str(opening.get("call_id") or ""), str(opening.get("name") or ""))
            self._latest[str(opening.get("id"))] = item
        return item

    def _end_item(self, item: _Item, whole: Json) -> None:
        """An item that came with no deltas is read from its final form."""
        reply, kind, item.whole = self.reply, whole.get("type"), whole
        if block := item.call:
            reply.add_arguments(block, None if block.pieces else whole.get("arguments"))
            if whole.get("status") != "incomplete":
                end_call(block)
        elif not item.streamed:
            reply.output_chars += kind not in ("message", "reasoning")
            for part in objects(whole.get("content")) or objects(whole.get("summary")):
                reply.say(
                    "thought" if kind == "reasoning" else "text", str(part.get("text") or part.get("refusal") or "")
                )

    def _end_the_rest(self, output: list[Json]) -> None:
        """Codex takes its items from `done` events alone, so each gets one."""
        seen: dict[str, list[_Item]] = {}
        for item in reversed(self._items):
            seen.setdefault(item.label, []).append(item)
        free = count(max((item.index + 1 for item in self._items), default=0))
        for whole in output:
            item = alike.pop() if (alike := seen.get(_label(whole))) else self._begin(next(free), whole)
            if item.whole is None:
                self._end_item(item, whole)
                done = {"type": "response.output_item.done", "output_index": item.index, "item": whole}
                self.frames.append((b"response.output_item.done", jsonio.encode(done)))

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
        self._end_the_rest(objects(response.get("output")))
        self._response["output"] = response.get("output") or [item.whole for item in self._items if item.whole]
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
        for item in self._items:
            if item.label == "reasoning" and (whole := item.whole):
                self.reply.signatures.append(str(whole.get("encrypted_content") or whole.get("id")))
                reasoning += [whole] if whole.get("encrypted_content") or whole.get("content") else []
            elif reasoning and item.call:
                self.reply.held[item.call.id], reasoning = reasoning, []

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
