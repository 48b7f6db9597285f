"""Adds a key's memories to its requests. Each goes behind the user's words that called it up, and stays there byte for
byte on later turns, so a provider's prompt cache keeps hitting."""

import hashlib
import logging
from typing import Any, NamedTuple

from attrs import Factory, evolve, frozen
from msgspec import Raw

from eventlog import StorageError
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.lru import SizedLru
from omniroute.context.memory import Memories
from omniroute.context.options import MemoryOptions
from omniroute.context.sources import Sources
from omniroute.wire.history import History
from omniroute.wire.inbound import Inbound

logger = logging.getLogger(__name__)

REMEMBERED_BYTES = 16 << 20
MOST_A_TURN = 10
QUERY_CHARS = 2000


class _Note(NamedTuple):
    text: str
    versions: frozenset[tuple[str, int]]
    tokens: int


@frozen
class Recall:
    _sources: Sources
    _memories: Memories
    _notes: SizedLru[bytes, _Note] = Factory(lambda: SizedLru(REMEMBERED_BYTES))

    @property
    def is_on(self) -> bool:
        return "memory" in self._sources.state.entries and self._sources.require("memory", MemoryOptions).options.recall

    async def add_to(self, request: Inbound, caller: Caller) -> tuple[Inbound, int]:
        """Also gives the number of memories in it. `maxTokens` holds for the whole conversation."""
        options = self._sources.require("memory", MemoryOptions).options
        if request.format == "embeddings" or caller.missing(["read:memory"]):
            return request, 0
        history, notes = History.of(request), dict[int, _Note]()
        unanswered_from = history.unanswered_from()
        so_far = hashlib.sha256(f"{caller.id} {self._memories.clearings[caller.id]}".encode())
        for index, texts in history.user_texts():
            so_far.update(jsonio.encode(texts))
            note = self._notes.get(id := so_far.digest())
            if index >= unanswered_from:
                note = await self._recall(caller.id, texts[-1], list(notes.values()), options.max_tokens)
                self._notes.put(id, note, len(note.text)) if note.text else self._notes.remove(id)
            if note and note.text:
                notes[index] = note
        if not notes:
            return request, 0
        turns: list[Any] = [*history.turns]
        for index, note in notes.items():
            turns[index] = history.with_text(index, note.text)
        added_bytes = sum(len(note.text.encode()) for note in notes.values())
        fields = {**request.fields, history.field: Raw(jsonio.encode(turns))}
        longer = evolve(request, fields=fields, text_bytes=request.text_bytes + added_bytes, decoded=[])
        return longer, sum(len(note.versions) for note in notes.values())

    async def _recall(self, owner: str, text: str, earlier: list[_Note], max_tokens: int) -> _Note:
        shown = {version for note in earlier for version in note.versions}
        left, chosen = max_tokens - sum(note.tokens for note in earlier), []
        try:
            found = await self._memories.search(owner, text[-QUERY_CHARS:], None, max_tokens, MOST_A_TURN)
        except StorageError as error:
            logger.warning("a request goes without memories: %s", error)
            found = []
        for memory in found:
            if (memory.id, memory.updated_ms) not in shown and memory.tokens <= left:
                chosen.append(memory)
                left -= memory.tokens
        lines = "".join(f"\n- {each.key}: {each.content}" for each in chosen)
        versions = frozenset((each.id, each.updated_ms) for each in chosen)
        return _Note(lines and f"Memory context: {lines}", versions, sum(each.tokens for each in chosen))
