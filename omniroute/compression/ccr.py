"""The CCR store: texts kept in memory under their hash, apart for each caller, until they expire or are evicted."""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeVar

import trio
from attrs import Factory, define, evolve, frozen

from actors import Child, Mailbox, Reply
from omniroute.access.callers import OWNER
from omniroute.base.clock import MINUTE_MS, Clock
from omniroute.base.keeper import ASK_DEADLINE_S, MAILBOX_CAPACITY

T = TypeVar("T")

MAX_BLOCKS = 5000
MAX_BLOCK_BYTES = 2 << 20
MAX_CALLER_BYTES = 16 << 20
MAX_TOTAL_BYTES = 64 << 20
DEFAULT_TTL_S = 86_400
MAX_TTL_S = 7 * DEFAULT_TTL_S

Source = Literal["compression", "mcp"]


@frozen
class Block:
    hash: str
    content: bytes
    chars: int
    """In UTF-16 code units, as the marker's format has it."""
    lines: int
    content_type: str
    source: Source
    created_ms: int
    used_ms: int
    expires_ms: int
    retrievals: int = 0

    @classmethod
    def of(cls, text: str, content_type: str, source: Source, now_ms: int, ttl_s: int) -> "Block":
        content = text.encode()
        chars = len(content) if text.isascii() else len(text.encode("utf-16-le")) // 2
        digest, lines = hashlib.sha256(content).hexdigest()[:24], content.count(b"\n") + 1
        return cls(digest, content, chars, lines, content_type, source, now_ms, now_ms, now_ms + ttl_s * 1000)

    @property
    def marker(self) -> str:
        return f"[CCR retrieve hash={self.hash} chars={self.chars}]"


@define
class Holding:
    """One caller's part of the store. Its blocks run from the least to the most recently used."""

    blocks: dict[str, Block] = Factory(dict)
    size_bytes: int = 0
    losses: Counter[str] = Factory(Counter)


@define
class Shelves:
    """The store's state and rules, with the time passed in."""

    _holdings: dict[str, Holding] = Factory(dict)
    _by_use: dict[tuple[str, str], None] = Factory(dict)
    _size_bytes: int = 0
    _next_expiry_ms: float = float("inf")

    def holding(self, owner: str) -> Holding:
        return self._holdings.get(owner) or Holding()

    def holder_of(self, key: str, asker: str) -> str:
        """A client may have a key for the gateway and none for MCP, so the owner can open what was compressed."""
        if asker != OWNER.id or key in self.holding(asker).blocks:
            return asker
        holders = (
            name
            for name, own in self._holdings.items()
            if (block := own.blocks.get(key)) and block.source == "compression"
        )
        return next(holders, asker)

    def expire(self, now_ms: int) -> None:
        if now_ms < self._next_expiry_ms:
            return
        expiries = {(owner, key): self._holdings[owner].blocks[key].expires_ms for owner, key in self._by_use}
        for (owner, key), expires_ms in expiries.items():
            if expires_ms <= now_ms:
                self._evict(owner, key, "expired")
        self._next_expiry_ms = min((at for at in expiries.values() if at > now_ms), default=float("inf"))

    def put(self, owner: str, block: Block) -> Block:
        """Storing the same text again renews it, and never shortens its life: a marker for it may be in use."""
        if old := self.take(owner, block.hash):
            block = evolve(old, used_ms=block.used_ms, expires_ms=max(old.expires_ms, block.expires_ms))
        own, size = self._holdings.setdefault(owner, Holding()), len(block.content)
        while own.size_bytes + size > MAX_CALLER_BYTES:
            self._evict(owner, next(iter(own.blocks)), "capacity")
        while self._size_bytes + size > MAX_TOTAL_BYTES or len(self._by_use) >= MAX_BLOCKS:
            self._evict(*self._least_needed(owner), "capacity")
        own.blocks[block.hash], self._by_use[owner, block.hash] = block, None
        own.size_bytes += size
        self._size_bytes += size
        self._next_expiry_ms = min(self._next_expiry_ms, block.expires_ms)
        return block

    def note_rejection(self, owner: str) -> None:
        self._holdings.setdefault(owner, Holding()).losses["rejected"] += 1

    def retrieve(self, owner: str, key: str, now_ms: int) -> Block | None:
        block = self.take(owner, key)
        return block and self.put(owner, evolve(block, used_ms=now_ms, retrievals=block.retrievals + 1))

    def take(self, owner: str, key: str) -> Block | None:
        own = self.holding(owner)
        if block := own.blocks.pop(key, None):
            del self._by_use[owner, key]
            own.size_bytes -= len(block.content)
            self._size_bytes -= len(block.content)
        return block

    def _least_needed(self, owner: str) -> tuple[str, str]:
        """A caller's own blocks go first, so that one caller cannot empty the store for the others."""
        own = self._holdings[owner].blocks
        return (owner, next(iter(own))) if own else next(iter(self._by_use))

    def _evict(self, owner: str, key: str, reason: str) -> None:
        self.take(owner, key)
        self._holdings[owner].losses[reason] += 1


class CcrStore:
    """The actor. Reads go through it too, since a read changes the order of eviction."""

    def __init__(self, clock: Clock) -> None:
        self.child = Child("ccr", self._run)
        self._clock = clock
        self._mailbox = Mailbox[tuple[Callable[[Shelves], Any], Reply[Any]]](MAILBOX_CAPACITY)

    async def store(self, owner: str, text: str, *, content_type: str, source: Source, ttl_s: int) -> Block | None:
        """`None` if the text is too large."""
        if len(text) > MAX_BLOCK_BYTES or len(text.encode()) > MAX_BLOCK_BYTES:
            await self._ask(lambda shelves: shelves.note_rejection(owner))
            return None
        block = Block.of(text, content_type, source, self._clock(), ttl_s)
        return await self._ask(lambda shelves: shelves.put(owner, block))

    async def renew(self, owner: str, blocks: list[Block]) -> None:
        """For markers that are being sent again: each block is there, and not about to expire."""
        now_ms = self._clock()

        def put_back(shelves: Shelves) -> None:
            for block in blocks:
                held = shelves.holding(owner).blocks.get(block.hash)
                if held is None or held.used_ms < now_ms - MINUTE_MS:
                    shelves.put(owner, evolve(block, used_ms=now_ms, expires_ms=now_ms + DEFAULT_TTL_S * 1000))

        await self._ask(put_back)

    async def retrieve(self, owner: str, key: str) -> Block | None:
        return await self._ask(lambda shelves: shelves.retrieve(shelves.holder_of(key, owner), key, self._clock()))

    async def inspect(self, owner: str, key: str) -> Block | None:
        return await self._ask(lambda shelves: shelves.holding(owner).blocks.get(key))

    async def delete(self, owner: str, key: str) -> bool:
        return await self._ask(lambda shelves: shelves.take(owner, key) is not None)

    async def holding(self, owner: str) -> Holding:
        def copy(shelves: Shelves) -> Holding:
            own = shelves.holding(owner)
            return Holding(dict(own.blocks), own.size_bytes, own.losses.copy())

        return await self._ask(copy)

    async def _ask(self, operation: Callable[[Shelves], T]) -> T:
        def build(reply: Reply[T]) -> tuple[Callable[[Shelves], T], Reply[T]]:
            return operation, reply

        return await self._mailbox.ask(build, within_s=ASK_DEADLINE_S)

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        shelves = Shelves()

        async def handle(batch: list[tuple[Callable[[Shelves], Any], Reply[Any]]]) -> None:
            shelves.expire(self._clock())
            for operation, reply in batch:
                reply.send(operation(shelves))

        task_status.started()
        await self._mailbox.serve(handle)
