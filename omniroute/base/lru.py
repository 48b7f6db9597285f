"""A map that is bounded by the size or the number of its values, and forgets the least recently used first."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
ENTRY_BYTES = 300
"""Roughly what an entry costs beside its value."""


class SizedLru(Generic[K, V]):
    def __init__(self, max_bytes: float = math.inf, *, max_entries: float = math.inf) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, size_bytes: int = 0) -> None:
        """A value larger than the whole map is not kept."""
        self.remove(key)
        if (size_bytes := size_bytes + ENTRY_BYTES) <= self._max_bytes:
            self._entries[key] = value, size_bytes
            self._bytes += size_bytes
            while self._bytes > self._max_bytes or len(self._entries) > self._max_entries:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def remove(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= entry[1]

    def keys_where(self, wanted: Callable[[K, V], bool]) -> list[K]:
        return [key for key, (value, _) in self._entries.items() if wanted(key, value)]
