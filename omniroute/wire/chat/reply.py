"""A provider's reply: what its chunks say, and the conversions between its streamed and whole forms."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.wire.events import BadReply, Usage
from omniroute.wire.provider_errors import read_error
from omniroute.wire.sse import Frame

DONE = b"[DONE]"
Tokens = Annotated[int, Meta(ge=0, le=10**9)] | None


class _TokenDetails(Struct):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class _Usage(Struct):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_cache_hit_tokens: Tokens = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: dict[str, Any] | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    object: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_LABELS = frozenset({"role", "id", "type", "name", "index", "format"})
"""Fields that some providers repeat in every delta. All other text comes in fragments."""


class ChatWatcher:
    """Follows a stream that is passed on as it is."""

    def __init__(self) -> None:
        self.output_chars = 0
        self.usage: Usage | None = None
        self.done = False
        self._finished: dict[int | None, bool] = {}

    @property
    def complete(self) -> bool:
        return (self.done and self.output_chars > 0) or (bool(self._finished) and all(self._finished.values()))

    def watch(self, data: bytes) -> bool:
        """Returns whether the chunk carries nothing but usage."""
        if data == DONE:
            self.done = True
            return False
        chunk = _read(_CHUNK, data)
        if chunk.error or chunk.object == "error":
            raise _error_in(_read(_OBJECT, data))
        if chunk.usage:
            self.usage = _read_usage(chunk.usage) or self.usage
        for choice in chunk.choices or ():
            size = 0
            for name, value in (choice.delta or {}).items():
                if value and name != "role":
                    size += len(value) if isinstance(value, str) else len(jsonio.encode(value))
            self.output_chars += size
            if choice.finish_reason == "error" or choice.error:
                raise _error_in(choice.error or "the reply ended with finish_reason 'error'")
            if size or choice.finish_reason:
                self._finished[choice.index] = bool(choice.finish_reason) or self._finished.get(choice.index, False)
        return bool(chunk.usage) and not chunk.choices


def unfold(body: bytes) -> list[Frame]:
    """A whole reply as the stream that it could have been."""
    whole = _read(_OBJECT, body)
    if whole.get("error") or whole.get("object") == "error":
        raise _error_in(whole)
    choices, usage = whole.pop("choices", None), whole.pop("usage", None)
    if not choices or not isinstance(choices, list):
        raise BadReply("invalid_reply", "the reply has no choices")
    whole["object"] = "chat.completion.chunk"
    deltas, endings = [], []
    for index, choice in enumerate(choices):
        match choice:
            case {"message": dict(message), **rest}:
                if calls := _objects(message.get("tool_calls")):
                    message["tool_calls"] = [{**call, "index": number} for number, call in enumerate(calls)]
                deltas.append(
                    {**rest, "index": index, "delta": {"role": "assistant", **message}, "finish_reason": None}
                )
                endings.append({"index": index, "delta": {}, "finish_reason": rest.get("finish_reason")})
            case _:
                raise BadReply("invalid_reply", "a choice has no message")
    chunks = [{**whole, "choices": deltas}, {**whole, "choices": endings}]
    if usage:
        chunks.append({**whole, "choices": [], "usage": usage})
    return [*((None, jsonio.encode(chunk)) for chunk in chunks), (None, DONE)]


def assemble(frames: Iterable[Frame]) -> bytes:
    """A complete stream as one reply, with the fields that we do not know kept."""
    whole: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for _, data in frames:
        if data == DONE:
            continue
        chunk = _read(_OBJECT, data)
        for choice in chunk.pop("choices", None) or ():
            index = choice.get("index") or 0
            merged = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
            _merge(merged, {"message": choice.pop("delta", None), "logprobs": choice.pop("logprobs", None)})
            merged.update({name: value for name, value in choice.items() if value or name not in merged})
        whole.update({name: value for name, value in chunk.items() if value})
    for merged in choices.values():
        for call in _objects(merged["message"].get("tool_calls")):
            call.pop("index", None)
    whole.update(object="chat.completion", choices=[choices[index] for index in sorted(choices)])
    return _FRAGMENT_ENCODER.encode(whole)


class _Fragments:
    """Text that is joined once, at the end, so that a long reply costs no more than its length."""

    def __init__(self) -> None:
        self.parts: list[str] = []


_FRAGMENT_ENCODER = msgspec.json.Encoder(enc_hook=lambda fragments: "".join(fragments.parts))


def _merge(into: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        held = into.get(name)
        if value is None or (name in _LABELS and held):
            continue
        if isinstance(value, str) and name not in _LABELS:
            into[name] = held = held if isinstance(held, _Fragments) else _Fragments()
            held.parts.append(value)
        elif isinstance(value, dict):
            into[name] = held = held if isinstance(held, dict) else {}
            _merge(held, value)
        elif isinstance(value, list):
            into[name] = held = held if isinstance(held, list) else []
            for item in value:
                _merge_item(held, item)
        else:
            into[name] = value


def _merge_item(items: list[Any], item: Any) -> None:
    if not isinstance(item, dict) or "index" not in item:
        items.append(item)
        return
    for held in reversed(_objects(items)):
        if held.get("index") == item["index"] and (not item.get("id") or held.get("id") in (None, "", item["id"])):
            _merge(held, item)
            return
    items.append({})
    _merge(items[-1], item)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _read_usage(found: Any) -> Usage | None:
    try:
        usage = msgspec.convert(found, _Usage, strict=False)
    except msgspec.ValidationError:
        return None
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens
    if not prompt or completion is None:  # No prompt has zero tokens: this provider did not count.
        return None
    details = usage.prompt_tokens_details or _TokenDetails()
    cache_read = min(prompt, details.cached_tokens or usage.prompt_cache_hit_tokens or 0)
    cache_write = min(prompt - cache_read, details.cache_write_tokens or 0)
    # xAI and Gemini leave reasoning out of completion_tokens, but bill it, and count it in the total.
    output = max(completion, (usage.total_tokens or 0) - prompt)
    reasoning = (usage.completion_tokens_details or _TokenDetails()).reasoning_tokens or output - completion
    return Usage(prompt - cache_read - cache_write, output, cache_read, cache_write, min(reasoning, output))


def _read(decoder: "msgspec.json.Decoder[Any]", data: bytes | Raw) -> Any:
    try:
        return jsonio.decode(decoder, data)
    except Refusal as refusal:
        raise BadReply("invalid_reply", refusal.message) from None


def _error_in(found: Any) -> BadReply:
    error = read_error(found)
    return BadReply("error_in_reply", error.message, status=error.status, code=error.code)
