"""Remembers, in memory only, the reasoning that providers want back and who signed what."""

from typing import Any

import msgspec
from attrs import frozen

from omniroute.base import jsonio
from omniroute.base.lru import SizedLru
from omniroute.wire.prompt import read_arguments
from omniroute.wire.reply import Reply

MAX_BYTES = 32 << 20
MAX_ENTRIES = 20_000
MAX_CALLS_PER_ID = 64
_canonical = msgspec.json.Encoder(order="sorted").encode


class ReasoningMemory:
    def __init__(self) -> None:
        self.entries = SizedLru[tuple[object, ...], Any](MAX_BYTES, max_entries=MAX_ENTRIES)

    def of(self, caller_id: str, issuer: str) -> "CallerRecall":
        return CallerRecall(self.entries, caller_id, issuer)


@frozen
class CallerRecall:
    _entries: SizedLru[tuple[object, ...], Any]
    _caller_id: str
    _issuer: str

    def holds_any(self) -> bool:
        return bool(self._entries.get((self._caller_id, self._issuer)) or self._entries.get((self._caller_id,)))

    def held(self, call_id: str, arguments: Any) -> Any:
        """Some providers use an id again and again. Their calls are told apart by their arguments."""
        calls: dict[int, bytes] = self._entries.get((self._caller_id, self._issuer, call_id)) or {}
        found = next(iter(calls.values())) if len(calls) == 1 else calls and calls.get(_digest(arguments))
        return msgspec.json.decode(found) if found else None

    def is_foreign(self, signature: str) -> bool:
        return self._entries.get((self._caller_id, hash(signature))) not in (None, self._issuer)

    def keep(self, reply: Reply) -> None:
        entries, caller_id = self._entries, self._caller_id
        for block in reply.calls.values() if reply.held else ():
            if block.id in reply.held:
                key = (caller_id, self._issuer, block.id)
                earlier = list((entries.get(key) or {}).items())[1 - MAX_CALLS_PER_ID :]
                calls = dict([*earlier, (_digest(block.content), jsonio.encode(reply.held[block.id]))])
                entries.put(key, calls, sum(map(len, calls.values())))
                entries.put((caller_id, self._issuer), True)
        for signature in reply.signatures:
            entries.put((caller_id, hash(signature)), self._issuer)
            entries.put((caller_id,), True)


def _digest(arguments: Any) -> int:
    return hash(_canonical(read_arguments(arguments) if isinstance(arguments, str) else arguments))
