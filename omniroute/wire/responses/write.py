"""A reply or a refusal, as a Responses client expects it."""

import re
from collections.abc import Iterable

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.calls import has_whole_arguments
from omniroute.wire.inbound import head
from omniroute.wire.prompt import Json, custom_input, given, read_arguments
from omniroute.wire.reply import Block, Reply, Usage
from omniroute.wire.responses.events import item_events
from omniroute.wire.writer import Writer, marked, named_event

OWN_ITEM = "_omni"
"""In the id of each item that we made, which no provider knows."""
_ECHOED = (
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "temperature",
    "top_p",
    "max_output_tokens",
    "metadata",
)
_INCOMPLETE = {"length": "max_output_tokens", "filter": "content_filter"}
_ERROR_CODES = {429: "rate_limit_exceeded", 400: "invalid_prompt"}


class ResponsesWriter(Writer):
    _sequence = 0
    _delta: Json | None = None
    """The open item's delta event. `None` for a call whose arguments must be whole to be unwrapped."""

    def _start(self, reply: Reply) -> bytes:
        return self._events(
            {"type": kind, "response": self._response()} for kind in ("response.created", "response.in_progress")
        )

    def _open(self, index: int, block: Block) -> bytes:
        self._delta = None
        if self._tool(block).kind != "function":
            return b""
        events = list(item_events(index, self._item(index, block, "")))
        split = next(number for number, event in enumerate(events) if "delta" in event)
        self._delta = events[split]
        return self._events(events[:split])

    def _deltas(self, index: int, block: Block, pieces: list[str]) -> bytes:
        return self._events([{**self._delta, "delta": piece} for piece in pieces] if self._delta else ())

    def _close(self, index: int, block: Block, reply: Reply) -> bytes:
        events = list(item_events(index, self._item(index, block, block.content, reply)))
        if self._delta:
            split = next(number for number, event in enumerate(events) if "delta" in event)
            events = events[split + bool(block.pieces) :]
        return self._events(events)

    def _end(self, reply: Reply, usage: Usage, estimated: bool) -> bytes:
        response = self._whole(reply, usage, estimated)
        return self._events([{"type": f"response.{response['status']}", "response": response}])

    def _whole(self, reply: Reply, usage: Usage, estimated: bool) -> Json:
        reason = _INCOMPLETE.get(reply.stop or "")
        counted = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.output,
        }
        return self._response() | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": [self._item(index, block, block.content, reply) for index, block in enumerate(reply.blocks)],
            "usage": marked(counted, estimated),
        }

    def _item(self, index: int, block: Block, content: str, reply: Reply | None = None) -> Json:
        suffix = f"{OWN_ITEM}{self._id.removeprefix('req_')}{index}"
        at_the_limit = reply and reply.stop == "length" and block is reply.blocks[-1]
        status = "incomplete" if at_the_limit and not has_whole_arguments(block) else "completed"
        if block.kind == "text":
            part = {"type": "output_text", "text": content, "annotations": []}
            return {"type": "message", "id": f"msg{suffix}", "status": status, "role": "assistant", "content": [part]}
        if block.kind == "thought":
            return {"type": "reasoning", "id": f"rs{suffix}", "summary": [{"type": "summary_text", "text": content}]}
        tool, call = self._tool(block), {"call_id": block.id, "status": status}
        if tool.kind == "search":
            search = {"execution": "client", "arguments": read_arguments(content) or {}}
            return {"type": "tool_search_call", "id": f"tsc{suffix}", **call, **search}
        call |= given(name=tool.own_name or block.name, namespace=tool.namespace)
        if tool.kind == "custom":
            return {"type": "custom_tool_call", "id": f"ctc{suffix}", **call, "input": custom_input(content)}
        return {"type": "function_call", "id": f"fc{suffix}", **call, "arguments": content or "{}"}

    def _response(self) -> Json:
        fields = self._request.fields
        echoed = {name: fields[name] for name in _ECHOED if name in fields and head(fields[name]) != b"n"}
        return _blank_response(self._id, self._model, self._created_s) | echoed

    def _events(self, events: Iterable[Json]) -> bytes:
        frames = []
        for event in events:
            event["sequence_number"] = self._sequence
            self._sequence += 1
            frames.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), jsonio.encode(event)))
        return b"".join(frames)


def _blank_response(reply_id: str, model: str, created_s: int) -> Json:
    return {
        "id": f"resp_{reply_id}",
        "object": "response",
        "created_at": created_s,
        "model": model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }


def error_event(refusal: Refusal, reply_id: str, last_sent: bytes) -> bytes:
    """Codex compacts its history on the overflow code, and retries on the others."""
    numbers = re.findall(rb'"sequence_number": ?([0-9]{1,9})', last_sent)
    response = _blank_response(reply_id, "", 0)
    opening = b"" if last_sent else named_event("response.created", response=response, sequence_number=0)
    code = (
        refusal.code if refusal.code == "context_length_exceeded" else _ERROR_CODES.get(refusal.status, "server_error")
    )
    failed = response | {"status": "failed", "error": {"code": code, "message": refusal.message}}
    return opening + named_event(
        "response.failed", response=failed, sequence_number=int(numbers[-1]) + 1 if numbers else 1
    )
