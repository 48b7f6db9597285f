"""A provider's reply."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.wire.chat.assemble import DONE, assemble, merged, unfold
from omniroute.wire.prompt import Json, given, objects, read_arguments
from omniroute.wire.reply import OBJECT, Block, Reader, Stop, Tokens, Usage, counts, error_in, parsed

# Vendors have finish reasons of their own, made of the same few words.
_FAILED = re.compile(r"error|malformed|unexpected|insufficient|abort|cancel|time_?d?_?out")
_STOPS: dict[Stop, re.Pattern[str]] = {
    "length": re.compile(r"length|max_|limit|exceeded"),
    "filter": re.compile(r"filter|sensitive|safety|refusal|recitation|prohibited|block|guardrail"),
}


class _TokenDetails(Struct):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class _Usage(Struct):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_cache_hit_tokens: Tokens = None
    cached_tokens: Tokens = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: Json | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    object: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatReader(Reader):
    def __init__(self, reply_id: str, *, wants_usage: bool) -> None:
        super().__init__(reply_id, wants_usage=wants_usage)
        self._unfinished: set[int] = set()
        self._has_role = False
        self._numbers: dict[object, int] = {}
        """A call's place in order, by the provider's index for it and by its id."""
        self._reasoning: list[Json] = []
        self._extras: dict[int, Any] = {}
        self._live_call = 0
        self._put_off: list[Json] = []
        """Pieces of calls that began before the live one was whole. Clients take a new index for the last one's end."""

    @property
    def complete(self) -> bool:
        reply = self.reply
        return (reply.done and reply.output_chars > 0) or (reply.stop is not None and not self._unfinished)

    def read(self, data: bytes) -> None:
        reply = self.reply
        if data == DONE:
            reply.done = True
            return
        chunk = parsed(_CHUNK, data)
        if chunk.error or chunk.object == "error":
            raise error_in(parsed(OBJECT, data))
        if chunk.usage:
            reply.usage = _usage(chunk.usage) or reply.usage
            if not chunk.choices and not self._wants_usage:
                return
        for position, choice in enumerate(chunk.choices or ()):
            if choice.index:  # Further choices only pass through.
                reply.output_chars += len(str((choice.delta or {}).get("content") or ""))
                (self._unfinished.discard if choice.finish_reason else self._unfinished.add)(choice.index)
            elif self._read_choice(choice):
                whole = parsed(OBJECT, data)
                whole["choices"][position] |= {"index": 0, "delta": choice.delta, "finish_reason": choice.finish_reason}
                data, self.mended = jsonio.encode(whole), True
        self.frames.append((None, data))

    def _read_choice(self, choice: _Choice) -> bool:
        """Returns whether it had to be mended."""
        reply, delta, mended = self.reply, choice.delta or {}, False
        content = delta.get("content")
        if len(delta) > 1 or not isinstance(content, str):
            mended = self._read_delta(delta)
        elif content:
            reply.say("text", content)
        if not self._has_role:
            self._has_role, mended = True, mended or not delta.get("role")
            choice.delta = {**delta, "role": "assistant"}
        if choice.error:
            raise error_in(choice.error)
        if choice.usage:
            reply.usage = _usage(choice.usage) or reply.usage
        if choice.finish_reason:
            reason = choice.finish_reason.lower()
            if _FAILED.search(reason) or (reason == "tool_calls" and not reply.output_chars):
                raise error_in(f"the reply failed, with finish_reason {choice.finish_reason[:80]!r}")
            reply.finish(next((stop for stop, words in _STOPS.items() if words.search(reason)), "end"))
            if self._put_off:
                calls = [*objects(delta.get("tool_calls")), *self._late_calls()]
                choice.delta, mended = {**(choice.delta or {}), "tool_calls": calls}, True
            if reply.stop == "tool_calls" and choice.finish_reason != "tool_calls":
                choice.finish_reason, mended = "tool_calls", True
        return mended

    def _read_delta(self, delta: Json) -> bool:
        reply = self.reply
        if isinstance(thought := delta.get("reasoning_content") or delta.get("reasoning"), str):
            reply.say("thought", thought)
        if wanted_back := {name: delta[name] for name in ("reasoning_content", "reasoning_details") if delta.get(name)}:
            self._reasoning.append(wanted_back)
        for content in (delta.get("content"), delta.get("refusal")):
            for part in content if isinstance(content, list) else [content]:
                match part:
                    case str(text) | {"text": str(text)}:
                        reply.say("text", text)
                    case {"thinking": list(parts)}:
                        reply.say("thought", "".join(str(each.get("text", "")) for each in objects(parts)))
        reply.output_chars += sum(bool(delta.get(name)) for name in ("function_call", "audio", "images"))
        mended, kept = False, list[Json]()
        for piece in (pieces := objects(delta.get("tool_calls"))):
            mended |= self._read_call(piece)
            live = reply.calls[self._live_call]
            if (
                piece["index"] > self._live_call
                and not self._put_off
                and live.pieces
                and read_arguments(live.content) is not None
            ):
                self._live_call = piece["index"]
            (self._put_off if piece["index"] > self._live_call else kept).append(piece)
        if len(kept) < len(pieces):
            delta["tool_calls"] = kept or None
        return mended or len(kept) < len(pieces)

    def _late_calls(self) -> list[Json]:
        pieces, self._put_off = self._put_off, []
        return objects(merged([{"tool_calls": pieces}]).get("tool_calls"))

    def _read_call(self, piece: Json) -> bool:
        """Providers leave out the index or the id, give every call index 0, start at 1, or repeat the name."""
        reply, index, call_id = self.reply, str(piece.get("index")), str(piece.get("id") or "")
        function = piece["function"] if isinstance(piece.get("function"), dict) else {}
        name, before = str(function.get("name") or ""), jsonio.encode(piece)
        block: Block | None = reply.calls.get(
            number := self._numbers.get((index, call_id), self._numbers.get(index, -1))
        )
        known = bool(call_id) and (index, call_id) in self._numbers
        if block is None or (not known and _begins_another(block, piece, function)):
            number = self._numbers[index] = self._numbers[index, call_id] = len(reply.calls)
            block = reply.call(number, call_id, name or str(piece.get("type")) * ("custom" in piece))
            piece |= {"id": block.id, "type": piece.get("type") or "function"}
        else:
            piece.pop("id", None)
            if name == block.name or (block.name and block.pieces):  # By then the caller may have the name.
                function.pop("name", None)
            else:
                block.name += name
        reply.add_arguments(block, function.get("arguments"))
        if isinstance(function.get("arguments"), dict):
            function["arguments"] = jsonio.encode(function["arguments"]).decode()
        if piece.get("extra_content"):
            self._extras[number] = piece["extra_content"]
        piece["index"] = number
        return jsonio.encode(piece) != before

    def end(self) -> None:
        reply = self.reply
        reply.finish(reply.stop or "end")
        if self._put_off:
            late = [{"index": 0, "delta": {"tool_calls": self._late_calls()}, "finish_reason": None}]
            self.frames.append((None, jsonio.encode({"object": "chat.completion.chunk", "choices": late})))
        self.frames.append((None, DONE))
        reasoning = merged(self._reasoning)
        for number, block in enumerate(reply.calls.values()):
            message, call = {} if number else reasoning, given(extra_content=self._extras.get(number))
            if message or call:
                reply.held[block.id] = {"message": message, "call": call}
            if call or "reasoning_details" in message:
                reply.signatures.append(block.id)

    def unfold(self, body: bytes) -> list[bytes]:
        return unfold(body)

    def assemble(self) -> bytes:
        return assemble(self.frames)


def _begins_another(block: Block, piece: Json, function: Json) -> bool:
    """Some providers send whole calls with no id. Others give every fragment of one call a new id."""
    name, arguments = function.get("name"), function.get("arguments")
    if "custom" in piece or not name:
        return "custom" in piece and bool(piece.get("id"))
    if name != block.name:
        return bool(piece.get("id") or block.pieces)
    opens = isinstance(arguments, dict) or str(arguments).startswith("{")
    if not arguments and piece.get("id"):
        return read_arguments(block.content) is not None and (bool(block.pieces) or piece.get("index") is None)
    return opens and bool(block.pieces) and read_arguments(block.content) is not None


def _usage(found: Any) -> Usage | None:
    usage = counts(found, _Usage)
    if usage is None or usage.completion_tokens is None:
        return None
    prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details or _TokenDetails()
    # xAI and Gemini leave reasoning out of completion_tokens, but bill it, and count it in the total.
    output = max(usage.completion_tokens, (usage.total_tokens or 0) - prompt)
    reasoning = (
        usage.completion_tokens_details or _TokenDetails()
    ).reasoning_tokens or output - usage.completion_tokens
    read = details.cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens
    return Usage.within(prompt, output, read=read, written=details.cache_write_tokens, reasoning=reasoning)
