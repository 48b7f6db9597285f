"""Each key's memories. They lie beside the log and not in it, so that they can really be deleted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, Literal

import msgspec
from sqlite_utils import Database

from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso, iso_or_none, new_id
from omniroute.base.errors import Refusal, invalid
from omniroute.context import words
from omniroute.context.database import Connection, TextDatabase
from omniroute.context.embedder import Embedder
from omniroute.context.meaning import HybridSearch

MemoryType = Literal["factual", "episodic", "procedural", "semantic"]
MAX_MEMORIES = 1_000_000
"""Of one key."""
MAX_CHARS = {"key": 1000, "content": 100_000, "metadata": 100_000, "sessionId": 1000}
ROWS_PER_OWNER = 1 << 40
"""A key's rows have ids of their own, in the order of their last change, so a search need not pass other keys'."""
CHARS_PER_TOKEN = 4


def _format_1(db: Database) -> None:
    for statement in words.SCHEMA:
        db.execute(statement)
    db.execute("CREATE TABLE owners (number INTEGER PRIMARY KEY, id TEXT UNIQUE, memories INTEGER DEFAULT 0)")
    db.execute(
        """CREATE TABLE memories (
            row INTEGER PRIMARY KEY, id TEXT, owner TEXT, session_id TEXT, type TEXT, key TEXT, content TEXT,
            metadata TEXT, created_ms INTEGER, updated_ms INTEGER, accesses INTEGER, accessed_ms INTEGER,
            UNIQUE (owner, key))"""
    )


MIGRATIONS = (_format_1,)


class Memory(msgspec.Struct):
    row: int
    id: str
    owner: str
    session_id: str
    type: str
    key: str
    content: str
    metadata: str
    created_ms: int
    updated_ms: int
    accesses: int = 0
    accessed_ms: int | None = None

    @property
    def tokens(self) -> int:
        return ceil(len(self.content) / CHARS_PER_TOKEN)

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "apiKeyId": self.owner,
            "sessionId": self.session_id,
            "type": self.type,
            "key": self.key,
            "content": self.content,
            "metadata": msgspec.json.decode(self.metadata),
            "createdAt": iso(self.created_ms),
            "updatedAt": iso(self.updated_ms),
            "expiresAt": None,
            "accessCount": self.accesses,
            "lastAccessedAt": iso_or_none(self.accessed_ms),
        }


class Memories:
    def __init__(self, path: Path, embedder: Embedder, clock: Clock) -> None:
        self.database = TextDatabase(path, MIGRATIONS)
        self.index = HybridSearch(self.database, embedder)
        self.clearings = Counter[str]()
        """By key. Whoever holds a copy of its memories drops that when the number moves."""
        self.clock = clock

    async def add(
        self, owner: str, type: MemoryType, key: str, content: str, metadata: dict[str, Any], session_id: str | None
    ) -> Memory:
        """A key that is in use already names the memory to replace. Its metadata is merged."""
        now_ms = self.clock()
        new = Memory(0, new_id("mem", now_ms), owner, session_id or "", type, key, content, "", now_ms, now_ms)
        added = await self.database.write(lambda connection: put(connection, new, metadata))
        self.index.catch_up()
        return added

    async def search(
        self, owner: str, query: str, type: MemoryType | None, max_tokens: int, limit: int
    ) -> list[Memory]:
        """The best that fit in `max_tokens`, or the newest if there is no query. The best comes even if it does not."""

        def find(connection: Connection) -> list[Memory]:
            assert span is not None
            if not query.strip():
                newest = "SELECT * FROM memories WHERE row BETWEEN ? AND ? AND type LIKE ? ORDER BY row DESC LIMIT ?"
                found = (Memory(*row) for row in connection.execute(newest, (*span, type or "%", limit * 2)).fetchall())
            else:
                hits = rank(connection, words.with_any(connection, words.terms(query), span))
                found = (each for each in _read(connection, [hit.id for hit in hits]) if type in (None, each.type))
            return _within(islice(found, limit * 2), max_tokens, limit)

        def count_access(connection: Connection) -> None:
            counting = "UPDATE memories SET accesses = accesses + 1, accessed_ms = ? WHERE row = ?"
            connection.executemany(counting, [(self.clock(), each.row) for each in chosen])

        if not self.database.path.exists():
            return []
        if (span := await self.database.read(lambda connection: _span(connection, owner))) is None:
            return []
        rank = self.index.ranking(query, span)
        if chosen := await self.database.read(find):
            await self.database.write(count_access)
        return chosen

    async def clear(self, owner: str, type: MemoryType | None, created_before_ms: int | None) -> int:
        def delete(connection: Connection) -> int:
            deleting = "DELETE FROM memories WHERE owner = ? AND type LIKE ? AND created_ms < ? RETURNING row"
            before_ms = words.EVERY_ROW[1] if created_before_ms is None else created_before_ms
            rows = sorted(row for (row,) in connection.execute(deleting, (owner, type or "%", before_ms)))
            words.remove(connection, rows)
            connection.execute("UPDATE owners SET memories = memories - ? WHERE id = ?", (len(rows), owner))
            return len(rows)

        try:
            return await self.database.erase(delete)
        finally:
            self.clearings[owner] += 1
            self.index.catch_up()


def put(connection: Connection, new: Memory, metadata: dict[str, Any]) -> Memory:
    connection.execute("INSERT OR IGNORE INTO owners (id) VALUES (?)", (new.owner,))
    span = _span(connection, new.owner)
    assert span is not None
    last = connection.execute("SELECT row FROM memories WHERE row BETWEEN ? AND ? ORDER BY row DESC LIMIT 1", span)
    new.row = (last.fetchone() or span)[0] + 1
    replacing = "DELETE FROM memories WHERE owner = ? AND key = ? RETURNING *"
    if rows := connection.execute(replacing, (new.owner, new.key)).fetchall():
        old = Memory(*rows[0])
        words.remove(connection, [old.row])
        new.id, new.created_ms, new.accesses, new.accessed_ms = old.id, old.created_ms, old.accesses, old.accessed_ms
        new.session_id, metadata = new.session_id or old.session_id, msgspec.json.decode(old.metadata) | metadata
    else:
        counting = "UPDATE owners SET memories = memories + 1 WHERE id = ? RETURNING memories"
        if connection.execute(counting, (new.owner,)).fetchall()[0][0] > MAX_MEMORIES:
            raise Refusal(409, "too_many", f"This key has {MAX_MEMORIES:,} memories, which is the limit. Clear some.")
    new.metadata = jsonio.encode(metadata).decode()
    for (field, most), text in zip(
        MAX_CHARS.items(), (new.key, new.content, new.metadata, new.session_id), strict=True
    ):
        if len(text) > most:
            raise invalid(field, f"is longer than the limit of {most:,} characters")
    connection.execute(f"INSERT INTO memories VALUES ({', '.join('?' * 12)})", msgspec.structs.astuple(new))
    words.put(connection, new.row, new.key, new.content)
    return new


def _span(connection: Connection, owner: str) -> words.Span | None:
    row = connection.execute("SELECT number FROM owners WHERE id = ?", (owner,)).fetchone()
    return row and (row[0] * ROWS_PER_OWNER, (row[0] + 1) * ROWS_PER_OWNER - 1)


def _read(connection: Connection, rows: Sequence[int]) -> Iterator[Memory]:
    for row in rows:
        yield from (Memory(*each) for each in connection.execute("SELECT * FROM memories WHERE row = ?", (row,)))


def _within(found: Iterator[Memory], max_tokens: int, limit: int) -> list[Memory]:
    chosen: list[Memory] = []
    for memory in found:
        if memory.tokens <= max_tokens or not chosen:
            chosen.append(memory)
            max_tokens -= memory.tokens
        if len(chosen) == limit or max_tokens <= 0:
            break
    return chosen
