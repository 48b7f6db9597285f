"""Reads every text of a request in any format, once: a conversation sends the same turns again and again."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
import trio
from attrs import evolve
from msgspec import Raw

from omniroute.base import jsonio
from omniroute.base.lru import SizedLru
from omniroute.gateway.guardrails import injection, pii
from omniroute.wire.inbound import Inbound, head, turns_field
from omniroute.wire.prompt import read_arguments

T = TypeVar("T")
MEMORY_BYTES = 32 << 20
INLINE_BYTES = 12 << 10
"""A larger turn is read in a thread."""
SLICE_S = 0.003
_FIELDS = (
    "system", "instructions", "tools", "functions", "prompt", "prediction", "user", "metadata", "safety_identifier"
)  # fmt: skip
_NOT_TEXT = frozenset({
    "type", "role", "name", "id", "call_id", "tool_call_id", "tool_use_id", "file_id", "signature", "reasoning_details",
    "extra_content", "encrypted_content", "encrypted_index", "data", "file_data", "image_url", "file_url", "url",
    "result", "server_url", "headers", "authorization", "pattern", "enum", "const", "required", "format",
})  # fmt: skip
_FREE_FORM = ("input", "arguments", "action", "variables", "metadata")
"""Under these the names are a tool's or the caller's own, and say nothing of what a value is."""
_TURNS = msgspec.json.Decoder(list[Raw])
_ANY = msgspec.json.Decoder(float_hook=lambda number: Raw(number.encode()))


def rewritten(value: Any, change: Callable[[str], str], free: bool = False) -> Any:
    """With each text changed, and no id, signature, attachment or signed thought."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [rewritten(each, change, free) for each in value]
    if not isinstance(value, dict):
        is_long_number = free and isinstance(value, int) and value > 10**13
        return masked if is_long_number and (masked := change(str(value))) != str(value) else value
    if free:
        return {name: rewritten(each, change, True) for name, each in value.items()}
    if value.get("type") == "thinking" and value.get("signature"):
        return value
    new = dict(value)
    for name, each in value.items():
        if name in _NOT_TEXT and (name != "data" or value.get("type") != "text"):
            continue
        if name == "arguments" and isinstance(each, str) and (arguments := read_arguments(each)):
            if (changed := rewritten(arguments, change, True)) != arguments:
                new[name] = jsonio.encode(changed).decode()
        else:
            new[name] = rewritten(each, change, name in _FREE_FORM)
    return new


class _Piece(NamedTuple):
    """What was found in one turn, tool or field."""

    masked: bytes | None
    pii: dict[str, int]
    injections: set[str]


class Screened(NamedTuple):
    masked: Inbound
    pii: Counter[str]
    injections: Counter[str]
    """In how many turns, tools and fields each class was found."""


def _read(raw: Raw, for_pii: bool, for_injection: bool) -> _Piece:
    value, texts, counts = jsonio.decode(_ANY, raw), list[str](), Counter[str]()

    def read(text: str) -> str:
        texts.append(text)
        return pii.mask(text, counts) if for_pii else text

    value = rewritten(value, read)
    injections = injection.classes_in("\n".join(texts)) if for_injection else set()
    return _Piece(jsonio.encode(value) if counts else None, counts, injections)


class Screen:
    def __init__(self) -> None:
        self._known = SizedLru[tuple[object, ...], _Piece](MEMORY_BYTES)

    async def read(self, request: Inbound, caller_id: str, *, for_pii: bool, for_injection: bool) -> Screened:
        fields = dict(request.fields)
        names = [name for name in (*_FIELDS, turns_field(request.format)) if name in fields]
        lists = {name for name in names if head(fields[name]) == b"[" and request.format != "embeddings"}
        parts = {name: _TURNS.decode(fields[name]) if name in lists else [fields[name]] for name in names}
        raws = [raw for own in parts.values() for raw in own]
        pieces = await self._pieces(raws, caller_id, for_pii, for_injection)
        found = Screened(request, Counter(), Counter())
        for piece in pieces:
            if piece.pii or piece.injections:
                found.pii.update(piece.pii)
                found.injections.update(piece.injections)
        if not found.pii:
            return found
        masked = (piece.masked or raw for piece, raw in zip(pieces, raws, strict=True))
        for name, own in parts.items():
            joined = b",".join(islice(masked, len(own)))
            fields[name] = Raw(b"[%b]" % joined if name in lists else joined)
        return found._replace(masked=evolve(request, fields=fields, decoded=[]))

    async def _pieces(self, raws: list[Raw], caller_id: str, for_pii: bool, for_injection: bool) -> list[_Piece]:
        def keys_of_all() -> list[tuple[object, ...]]:
            return [(caller_id, for_pii, for_injection, hashlib.sha256(raw).digest()) for raw in raws]

        keys = await off_the_loop(keys_of_all, sum(map(len, raws)) // 100 + len(raws) * 10)
        pieces, pause_at = [], time.perf_counter() + SLICE_S
        for raw, key in zip(raws, keys, strict=True):
            if (piece := self._known.get(key)) is None:
                piece = await off_the_loop(partial(_read, raw, for_pii, for_injection), len(raw))
                self._known.put(key, piece, 500 + len(piece.masked or b""))
            pieces.append(piece)
            if time.perf_counter() > pause_at:
                await trio.lowlevel.checkpoint()
                pause_at = time.perf_counter() + SLICE_S
        return pieces


async def off_the_loop(work: Callable[[], T], size_bytes: int) -> T:
    """If it is large enough to hold the loop up."""
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True) if size_bytes > INLINE_BYTES else work()
