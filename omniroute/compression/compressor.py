"""Compresses a request's history. Turns are remembered by their hash, so that only the new ones cost anything."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
import trio
from attrs import Factory, define, evolve, frozen
from msgspec import Raw

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal
from omniroute.base.lru import SizedLru
from omniroute.compression.ccr import DEFAULT_TTL_S, MAX_BLOCK_BYTES, Block, CcrStore
from omniroute.compression.recipe import Recipe, Shortened
from omniroute.compression.samples import Samples
from omniroute.compression.settings import Choice, CompressionSettings
from omniroute.compression.turns import Origin, Place, origins, places, texts_of
from omniroute.wire.inbound import Inbound, head, turns_field
from omniroute.wire.prompt import Json
from omniroute.wire.reply import BYTES_PER_TOKEN

MEMORY_BYTES = 32 << 20
MAX_TEXT_CHARS = 4 << 20
LEAST_OUTPUT_CHARS = 200
INLINE_BYTES = 64 << 10
"""More new text than this is compressed in a thread."""
RETRIEVE_TOOL = "omniroute_ccr_retrieve"
_OFFERS_RETRIEVE = re.compile(RETRIEVE_TOOL.encode() + b'"')
_TERSE = {
    "lite": "Reply concisely, with no preamble and no recap.",
    "full": "Reply tersely: no preamble, recap or filler. Fragments are fine.",
    "ultra": "Reply in as few words as you can. Fragments and common abbreviations are fine.",
}
_EXACT = " Keep code, commands, numbers and warnings complete and exact."
_TURNS = msgspec.json.Decoder(list[Raw])
_ANY = msgspec.json.Decoder()


@define
class _Turn:
    """What became of one turn."""

    calls: Mapping[str, Origin]
    by_model: bool
    raw: bytes | None = None
    """`None` if it is unchanged."""
    answers: dict[str, Origin | None] = Factory(dict)
    """The calls that its results were taken to come from."""
    saved_bytes: Counter[str] = Factory(Counter)
    originals: list[Block] = Factory(list)
    outputs: list[tuple[str, str]] = Factory(list)
    """Commands and what they printed, until they are sampled."""
    failures: int = 0


@frozen
class Compression:
    request: Inbound
    choice: Choice
    tokens_before: int
    saved_bytes: Counter[str]
    """By engine. What is added counts against it."""
    duration_us: int
    failures: int
    rewrote_history: bool
    """Turns that had been answered before were compressed for the first time, which costs a provider's cache."""

    @property
    def header(self) -> str:
        return f"{self.choice.recipe.mode}; source={self.choice.source}"


class Compressor:
    def __init__(self, settings: CompressionSettings, store: CcrStore, samples: Samples, clock: Clock) -> None:
        self.settings = settings
        self._store = store
        self._samples = samples
        self._clock = clock
        self._known = SizedLru[tuple[object, ...], _Turn](MEMORY_BYTES)

    async def compress(self, request: Inbound, choice: Choice, caller: Caller) -> Compression:
        began, recipe, fields = time.perf_counter(), choice.recipe, dict(request.fields)
        main = turns_field(request.format)
        turns: list[_Turn] = []
        new: list[_Turn] = []
        if recipe.steps and head(fields[main]) == b"[":
            raws = _TURNS.decode(fields[main])
            turns, new = await self._turns(raws, choice, caller.id, _can_retrieve(request, caller))
            if any(turn.raw for turn in turns):
                fields[main] = Raw(
                    b"[%b]" % b",".join([turn.raw or raw for turn, raw in zip(turns, raws, strict=True)])
                )
        elif recipe.steps and not choice.after_tokens:
            turns = [_shorten_field(fields, main, "user", recipe)]
        turns += [
            _shorten_field(fields, name, "system", recipe)
            for name in ("system", "instructions")
            if name in fields and "system" in _roles(recipe) and not choice.after_tokens
        ]
        saved = Counter[str]()
        for turn in turns:
            if turn.raw:
                saved.update(turn.saved_bytes)
        if recipe.terse and recipe.steps and not choice.after_tokens:
            saved["caveman"] -= _ask_for_brevity(fields, request.format, _TERSE[recipe.terse] + _EXACT)
        if originals := [block for turn in turns for block in turn.originals]:
            await self._store.renew(caller.id, originals)
        for turn in new:
            outputs, turn.outputs = turn.outputs, []
            await self._samples.keep(caller.id, outputs, recipe.values.rtk_config)
        answered = max((index for index, turn in enumerate(turns) if turn.by_model), default=0)
        return Compression(
            evolve(request, fields=fields, text_bytes=max(1, request.text_bytes - saved.total()), decoded=[]),
            choice,
            request.text_bytes // BYTES_PER_TOKEN,
            saved,
            round((time.perf_counter() - began) * 1e6),
            sum(turn.failures for turn in new),
            rewrote_history=bool(new) and new[0] is turns[0] and any(turn.raw for turn in new[:answered]),
        )

    async def _turns(
        self, raws: list[Raw], choice: Choice, caller_id: str, retrievable: bool
    ) -> tuple[list[_Turn], list[_Turn]]:
        """Every turn, and those among them that are new."""
        keys, size = [], 0
        for raw in raws:
            size += len(raw)
            in_reach = size > choice.after_tokens * BYTES_PER_TOKEN
            keys.append((choice.recipe if in_reach else None, caller_id, retrievable, hashlib.sha256(raw).digest()))
        remembered = list(map(self._known.get, keys))

        def go_through() -> list[_Turn]:
            calls: dict[str, Origin] = {}
            turns = []
            for raw, key, turn in zip(raws, keys, remembered, strict=True):
                if turn is None or (turn.answers and turn.answers != {id: calls.get(id) for id in turn.answers}):
                    turn = _shorten_turn(raw, key[0], calls, self._clock() if retrievable else None)
                calls.update(turn.calls)
                turns.append(turn)
            return turns

        unknown_bytes = sum([len(raw) for raw, turn in zip(raws, remembered, strict=True) if turn is None])
        turns = (
            await trio.to_thread.run_sync(go_through, abandon_on_cancel=True)
            if unknown_bytes > INLINE_BYTES
            else go_through()
        )
        new = []
        for key, turn, old in zip(keys, turns, remembered, strict=True):
            if turn is not old:
                held = sum(len(each.content) for each in turn.originals) + sum(
                    len(each.command or "") for each in turn.calls.values()
                )
                self._known.put(key, turn, 500 + len(turn.raw or b"") + held)
                new.append(turn)
        return turns, new


def _can_retrieve(request: Inbound, caller: Caller) -> bool:
    declared = request.fields.get("tools") or (request.fields.get("input") if request.has_tools else None)
    if declared is None or caller.missing(["read:compression"]):
        return False
    text = bytes(declared)
    return any(
        re.search(rb'"name": *"[\w.-]*$', text[max(0, found.start() - 100) : found.start()])
        for found in _OFFERS_RETRIEVE.finditer(text)
    )


def _roles(recipe: Recipe) -> frozenset[str]:
    values = recipe.values
    return frozenset(values.caveman_config.compress_roles) - {"system"} | (
        set() if values.preserve_system_prompt else {"system"}
    )


def _shorten_turn(raw: Raw, recipe: Recipe | None, calls: Mapping[str, Origin], now_ms: int | None) -> _Turn:
    """With a time, originals are kept for retrieval."""
    try:
        message = jsonio.decode(_ANY, raw)
    except Refusal:
        message = None
    if not isinstance(message, dict):
        return _Turn({}, False)
    turn = _Turn(made := origins(message), bool(made) or message.get("role") == "assistant")
    for place in places(message, _roles(recipe)) if recipe else ():
        assert recipe is not None
        if place.call_id is None:
            _put(place, recipe.prose(place.holder[place.field]), turn)
            continue
        origin = turn.answers[place.call_id] = calls.get(place.call_id)
        if not (origin and origin.exact):
            _shorten_output(place, origin.command if origin else None, recipe, turn, now_ms)
    turn.raw = jsonio.encode(message) if turn.saved_bytes else None
    return turn


def _shorten_output(place: Place, command: str | None, recipe: Recipe, turn: _Turn, now_ms: int | None) -> None:
    text: str = place.holder[place.field]
    if not LEAST_OUTPUT_CHARS <= len(text) <= MAX_TEXT_CHARS:
        return
    envelope = _envelope(text)
    output = envelope["output"] if envelope else text
    block = None if now_ms is None else Block.of(output, "text/plain", "compression", now_ms, DEFAULT_TTL_S)
    block = block if block and len(block.content) <= MAX_BLOCK_BYTES else None
    short = recipe.tool_output(output, command, rest_hint(block) if block else "")
    if block and block.hash in short.text:
        turn.originals.append(block)
    if command and recipe.values.rtk_config.raw_output_retention != "never":
        turn.outputs.append((command, output))
    _put(
        place,
        short._replace(text=jsonio.encode(envelope | {"output": short.text}).decode()) if envelope else short,
        turn,
    )


def rest_hint(block: Block) -> str:
    return f"{RETRIEVE_TOOL} gives all of it: {block.marker}"


def _envelope(text: str) -> Json | None:
    """Some clients wrap a command's output in JSON, beside its exit code."""
    try:
        found = jsonio.decode(_ANY, text.encode()) if text.startswith('{"output":') else None
    except Refusal:
        return None
    return found if found and isinstance(found["output"], str) else None


def _put(place: Place, short: Shortened, turn: _Turn) -> None:
    turn.failures += short.failed
    if short.engine:
        turn.saved_bytes[short.engine] += len(place.holder[place.field].encode()) - len(short.text.encode())
        place.holder[place.field] = short.text


def _shorten_field(fields: dict[str, Raw], name: str, role: str, recipe: Recipe) -> _Turn:
    holder, turn = {name: jsonio.decode(_ANY, fields[name])}, _Turn({}, False)
    for place in texts_of(holder, name, None) if role in _roles(recipe) else ():
        _put(place, recipe.prose(place.holder[place.field]), turn)
    if turn.saved_bytes:
        turn.raw = jsonio.encode(holder[name])
        fields[name] = Raw(turn.raw)
    return turn


def _ask_for_brevity(fields: dict[str, Raw], format: str, wish: str) -> int:
    """Returns how many bytes that adds."""
    if format == "openai":
        fields["messages"] = Raw(
            b"[%b,%b" % (jsonio.encode({"role": "system", "content": wish}), bytes(fields["messages"])[1:])
        )
        return len(wish)
    name = "system" if format == "anthropic" else "instructions"
    old: Any = jsonio.decode(_ANY, fields.get(name, b"null"))
    fields[name] = Raw(
        jsonio.encode(
            [*old, {"type": "text", "text": wish}] if isinstance(old, list) else f"{old or ''}\n\n{wish}".lstrip()
        )
    )
    return len(wish)
