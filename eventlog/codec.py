"""Events are attrs classes in memory, and checksummed CBOR on disk."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import cbor2
import msgspec
from attrs import frozen

from eventlog.records import DamagedEvent, Record, Row

T = TypeVar("T")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


@frozen
class EventType:
    stream: str
    name: str
    upgrades: Sequence[Upgrade]
    topic_of: Callable[[Any], str] | None

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1


def event(
    stream: str, name: str, *, topic: str | None = None, upgrades: Sequence[Upgrade] = ()
) -> Callable[[type[T]], type[T]]:
    """Declare how an attrs class is stored.

    `topic` names a field by which events can be looked up. `upgrades[0]` turns the fields of version 1 into
    those of version 2, and so on: old events are upgraded when read, never rewritten.
    """

    def declare(cls: type[T]) -> type[T]:
        declared = EventType(stream, name, upgrades, attrgetter(topic) if topic else None)
        cls.__event_type__ = declared  # type: ignore[attr-defined]
        return cls

    return declare


def dump(value: object) -> bytes:
    return cbor2.dumps(msgspec.to_builtins(value, builtin_types=(bytes,)))


def checksum(payload: bytes, *columns: object) -> int:
    return zlib.crc32(payload, zlib.crc32("\n".join(map(str, columns)).encode()))


class Codec:
    def __init__(self, classes: Iterable[Any]) -> None:
        self._types: dict[type, EventType] = {cls: cls.__event_type__ for cls in classes}
        self._classes = {(declared.stream, declared.name): cls for cls, declared in self._types.items()}
        if len(self._classes) != len(self._types):
            raise ValueError("two event classes share a stream and a name")

    def type_of(self, cls: type) -> EventType:
        return self._types[cls]

    def encode(self, record: Record[object], payload: bytes) -> Row:
        """`payload` is `dump(record.event)`, made earlier so that a bad event fails its own append alone."""
        declared = self._types[type(record.event)]
        topic = declared.topic_of(record.event) if declared.topic_of else None
        columns = (record.position, record.at_ms, declared.stream, declared.name, declared.version, topic)
        return Row(*columns, payload, checksum(payload, *columns))

    def decode(self, row: Row) -> Record[Any]:
        if not isinstance(row.payload, bytes) or checksum(row.payload, *row[:-2]) != row.checksum:
            raise DamagedEvent(row.position, "does not match its checksum")
        cls = self._classes.get((row.stream, row.type))
        if cls is None or row.version > self._types[cls].version:
            raise DamagedEvent(row.position, f"({row.stream}.{row.type} v{row.version}) is from a newer version")
        try:
            fields = cbor2.loads(row.payload)
            for upgrade in self._types[cls].upgrades[row.version - 1 :]:
                fields = upgrade(fields)
            return Record(row.position, row.at_ms, msgspec.convert(fields, cls))
        except (cbor2.CBORDecodeError, msgspec.ValidationError) as error:
            raise DamagedEvent(row.position, f"cannot be read: {error}") from error
