"""Compresses a request's history. Turns are remembered by their hash, so that only the new ones cost anything."""

import hashlib
import re
import time
from collections import Counter

import msgspec
import trio
from attrs import evolve, frozen
from msgspec import Raw

from omniroute.access.callers import Caller
from omniroute.base.clock import Clock
from omniroute.base.lru import SizedLru
from omniroute.compression.ccr import CcrStore
from omniroute.compression.samples import Samples
from omniroute.compression.settings import Choice, CompressionSettings
from omniroute.compression.shortening import (
    RETRIEVE_TOOL,
    Turn,
    ask_for_brevity,
    roles,
    shorten_field,
    shorten_turn,
)
from omniroute.compression.turns import Origin
from omniroute.wire.inbound import Inbound, head, turns_field
from omniroute.wire.reply import BYTES_PER_TOKEN

MEMORY_BYTES = 32 << 20
INLINE_BYTES = 64 << 10
"""More new text than this is compressed in a thread."""
_OFFERS_RETRIEVE = re.compile(RETRIEVE_TOOL.encode() + b'"')
_TURNS = msgspec.json.Decoder(list[Raw])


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
        self._known = SizedLru[tuple[object, ...], Turn](MEMORY_BYTES)

    async def compress(self, request: Inbound, choice: Choice, caller: Caller) -> Compression:
        began, recipe, fields = time.perf_counter(), choice.recipe, dict(request.fields)
        main = turns_field(request.format)
        turns: list[Turn] = []
        new: list[Turn] = []
        if recipe.steps and head(fields[main]) == b"[":
            raws = _TURNS.decode(fields[main])
            turns, new = await self._turns(raws, choice, caller.id, _can_retrieve(request, caller))
            if any(turn.raw for turn in turns):
                fields[main] = Raw(
                    b"[%b]" % b",".join([turn.raw or raw for turn, raw in zip(turns, raws, strict=True)])
                )
        elif recipe.steps and not choice.after_tokens:
            turns = [shorten_field(fields, main, "user", recipe)]
        turns += [
            shorten_field(fields, name, "system", recipe)
            for name in ("system", "instructions")
            if name in fields and "system" in roles(recipe) and not choice.after_tokens
        ]
        saved = Counter[str]()
        for turn in turns:
            if turn.raw:
                saved.update(turn.saved_bytes)
        if recipe.terse and recipe.steps and not choice.after_tokens:
            saved["caveman"] -= ask_for_brevity(fields, request.format, recipe.terse)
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
    ) -> tuple[list[Turn], list[Turn]]:
        """Every turn, and those among them that are new."""
        keys, size = [], 0
        for raw in raws:
            size += len(raw)
            in_reach = size > choice.after_tokens * BYTES_PER_TOKEN
            keys.append((choice.recipe if in_reach else None, caller_id, retrievable, hashlib.sha256(raw).digest()))
        remembered = list(map(self._known.get, keys))

        def go_through() -> list[Turn]:
            calls: dict[str, Origin] = {}
            turns = []
            for raw, key, turn in zip(raws, keys, remembered, strict=True):
                if turn is None or (turn.answers and turn.answers != {id: calls.get(id) for id in turn.answers}):
                    turn = shorten_turn(raw, key[0], calls, self._clock() if retrievable else None)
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
