"""Between a reply's streamed and whole forms, with the fields that we do not know kept."""

from collections.abc import Iterable
from typing import Any

import msgspec

from omniroute.base import jsonio
from omniroute.wire.prompt import Json, objects
from omniroute.wire.reply import OBJECT, BadReply, Frame, error_in, parsed

DONE = b"[DONE]"
_LABELS = frozenset({"role", "id", "type", "name", "index", "format"})
"""Fields that some providers repeat in every delta. All other text comes in fragments."""


def unfold(body: bytes) -> list[bytes]:
    whole = parsed(OBJECT, body)
    if whole.get("error") or whole.get("object") == "error":
        raise error_in(whole)
    choices, usage = whole.pop("choices", None), whole.pop("usage", None)
    if not choices or not isinstance(choices, list):
        raise BadReply("invalid_reply", "the reply has no choices")
    whole["object"] = "chat.completion.chunk"
    deltas, endings = [], []
    for index, choice in enumerate(choices):
        match choice:
            case {"message": dict(message), **rest}:
                if calls := objects(message.get("tool_calls")):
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
    return [*map(jsonio.encode, chunks), DONE]


def assemble(frames: Iterable[Frame]) -> bytes:
    whole: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for _, data in frames:
        if data == DONE:
            continue
        chunk = parsed(OBJECT, data)
        for choice in chunk.pop("choices", None) or ():
            index = choice.get("index") or 0
            built = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
            _merge(built, {"message": choice.pop("delta", None), "logprobs": choice.pop("logprobs", None)})
            built.update({name: value for name, value in choice.items() if value or name not in built})
        whole.update({name: value for name, value in chunk.items() if value})
    for built in choices.values():
        for call in objects(built["message"].get("tool_calls")):
            call.pop("index", None)
    whole.update(object="chat.completion", choices=[choices[index] for index in sorted(choices)])
    return _FRAGMENT_ENCODER.encode(whole)


def merged(deltas: list[Json]) -> Json:
    whole: Json = {}
    for delta in deltas:
        _merge(whole, delta)
    return parsed(OBJECT, _FRAGMENT_ENCODER.encode(whole)) if whole else whole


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
    for held in reversed(objects(items)):
        if held.get("index") == item["index"] and (not item.get("id") or held.get("id") in (None, "", item["id"])):
            _merge(held, item)
            return
    items.append({})
    _merge(items[-1], item)
