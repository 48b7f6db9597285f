"""Holds Responses conversations in memory, so that `previous_response_id` works whichever target answers."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, quoted, too_large
from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.base.lru import SizedLru
from omniroute.wire.inbound import Inbound

MAX_BYTES = 64 << 20
MAX_ENTRIES = 20_000


class _Item(Struct, gc=False):
    id: str | None = None
    type: str | None = None
    role: str | None = None


class _Response(Struct):
    id: str
    output: list[Raw]


class _Ending(Struct):
    response: _Response


_INPUT = msgspec.json.Decoder(str | list[Raw] | None)
_ITEM = msgspec.json.Decoder(_Item)
_ID = msgspec.json.Decoder(str | None)
_RESPONSE = msgspec.json.Decoder(_Response)
_ENDING = msgspec.json.Decoder(_Ending)


class ResponseHistory:
    def __init__(self) -> None:
        self._entries = SizedLru[tuple[str, str], bytes](MAX_BYTES, max_entries=MAX_ENTRIES)
        """By caller and id: a response's whole conversation, or one item, as JSON values with commas between."""

    def expand(self, fields: Mapping[str, Raw], caller_id: str) -> Mapping[str, Raw]:
        """The request as it would be with its whole history spelled out."""
        if bytes(fields.get("background", b"")) == b"true":
            raise invalid("background", "is not served, since a response cannot be fetched later")
        rest = {name: value for name, value in fields.items() if name != "previous_response_id"}
        previous = jsonio.decode(_ID, fields.get("previous_response_id", b"null"), at="previous_response_id")
        if not previous and not _stores(fields):
            return rest
        items = [self._resolved(item, caller_id, index) for index, item in enumerate(_items(fields))]
        if previous:
            if (history := self._entries.get((caller_id, previous))) is None:
                message = f"Previous response with id {quoted(previous)} not found. Send the whole history instead."
                raise Refusal(400, "previous_response_not_found", message, field="previous_response_id")
            items.insert(0, history)
        if sum(map(len, items)) > MAX_MESSAGE_BYTES:
            raise too_large("The conversation", MAX_MESSAGE_BYTES)
        return {**rest, "input": Raw(b"[%b]" % b",".join(items))} if items else rest

    def keep(self, request: Inbound, caller_id: str, ending: bytes) -> None:
        if _stores(request.fields):
            with suppress(msgspec.DecodeError):  # A reply too odd to keep is still its caller's answer.
                self._keep(request, caller_id, ending)

    def _keep(self, request: Inbound, caller_id: str, ending: bytes) -> None:
        if request.stream:
            response = _ENDING.decode(ending.rstrip().rpartition(b"\ndata: ")[2]).response
        else:
            response = _RESPONSE.decode(ending)
        for item in response.output:
            if item_id := _ITEM.decode(item).id:
                self._entries.put((caller_id, item_id), bytes(item), len(item))
        conversation = b",".join([*_items(request.fields), *response.output])
        self._entries.put((caller_id, response.id), conversation, len(conversation))

    def _resolved(self, raw: bytes | Raw, caller_id: str, index: int) -> bytes | Raw:
        item = jsonio.decode(_ITEM, raw, at=f"input[{index}]")
        is_reference = item.id and item.type in (None, "item_reference") and not item.role
        return (is_reference and self._entries.get((caller_id, item.id or ""))) or raw


def _stores(fields: Mapping[str, Raw]) -> bool:
    return bytes(fields.get("store", b"")) != b"false"


def _items(fields: Mapping[str, Raw]) -> list[bytes | Raw]:
    given = jsonio.decode(_INPUT, fields.get("input", b"null"), at="input")
    return [jsonio.encode({"role": "user", "content": given})] if isinstance(given, str) else [*(given or ())]
