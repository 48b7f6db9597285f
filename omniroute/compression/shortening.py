"""Applies a recipe to one turn or field of a request."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
from attrs import Factory, define
from msgspec import Raw

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.compression.caveman import Intensity
from omniroute.compression.ccr import DEFAULT_TTL_S, MAX_BLOCK_BYTES, Block
from omniroute.compression.recipe import Recipe, Shortened
from omniroute.compression.turns import Origin, Place, origins, places, texts_of
from omniroute.wire.prompt import Json

RETRIEVE_TOOL = "omniroute_ccr_retrieve"
MAX_TEXT_CHARS = 4 << 20
LEAST_OUTPUT_CHARS = 200
_TERSE = {
    "lite": "Reply concisely, with no preamble and no recap.",
    "full": "Reply tersely: no preamble, recap or filler. Fragments are fine.",
    "ultra": "Reply in as few words as you can. Fragments and common abbreviations are fine.",
}
_EXACT = " Keep code, commands, numbers and warnings complete and exact."
_ANY = msgspec.json.Decoder()


@define
class Turn:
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


def roles(recipe: Recipe) -> frozenset[str]:
    values = recipe.values
    return frozenset(values.caveman_config.compress_roles) - {"system"} | (
        set() if values.preserve_system_prompt else {"system"}
    )


def shorten_turn(raw: Raw, recipe: Recipe | None, calls: Mapping[str, Origin], now_ms: int | None) -> Turn:
    """With a time, originals are kept for retrieval."""
    try:
        message = jsonio.decode(_ANY, raw)
    except Refusal:
        message = None
    if not isinstance(message, dict):
        return Turn({}, False)
    turn = Turn(made := origins(message), bool(made) or message.get("role") == "assistant")
    for place in places(message, roles(recipe)) if recipe else ():
        assert recipe is not None
        if place.call_id is None:
            _put(place, recipe.prose(place.holder[place.field]), turn)
            continue
        origin = turn.answers[place.call_id] = calls.get(place.call_id)
        if not (origin and origin.exact):
            _shorten_output(place, origin.command if origin else None, recipe, turn, now_ms)
    turn.raw = jsonio.encode(message) if turn.saved_bytes else None
    return turn


def _shorten_output(place: Place, command: str | None, recipe: Recipe, turn: Turn, now_ms: int | None) -> None:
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


def _put(place: Place, short: Shortened, turn: Turn) -> None:
    turn.failures += short.failed
    if short.engine:
        turn.saved_bytes[short.engine] += len(place.holder[place.field].encode()) - len(short.text.encode())
        place.holder[place.field] = short.text


def shorten_field(fields: dict[str, Raw], name: str, role: str, recipe: Recipe) -> Turn:
    holder, turn = {name: jsonio.decode(_ANY, fields[name])}, Turn({}, False)
    for place in texts_of(holder, name, None) if role in roles(recipe) else ():
        _put(place, recipe.prose(place.holder[place.field]), turn)
    if turn.saved_bytes:
        turn.raw = jsonio.encode(holder[name])
        fields[name] = Raw(turn.raw)
    return turn


def ask_for_brevity(fields: dict[str, Raw], format: str, intensity: Intensity) -> int:
    """Returns how many bytes that adds."""
    wish = _TERSE[intensity] + _EXACT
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
