"""Events are attrs classes in memory, and on disk a checksummed CBOR list of their values."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import cbor2
import msgspec
from attrs import fields_dict, frozen, has

from eventlog.records import DamagedEvent, Record, Row, Shape

T = TypeVar("T")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
Packed = tuple[Shape, str | None, bytes]


@frozen
class EventType:
    shape: Shape
    upgrades: Sequence[Upgrade]
    topic_of: Callable[[Any], str] | None
    stored: Sequence[str]

    @property
    def stream(self) -> str:
        return self.shape.stream

    @property
    def name(self) -> str:
        return self.shape.type


def event(
    stream: str, name: str, *, topic: str | None = None, upgrades: Sequence[Upgrade] = ()
) -> Callable[[type[T]], type[T]]:
    """Declare how an attrs class is stored.

    `topic` names a field by which events can be looked up. `upgrades[0]` turns the fields of version 1 into
    those of version 2, and so on: old events are upgraded when read, never rewritten. Fields are stored with their
    names, but those of a nested `NamedTuple` by place: add to its end.
    """

    def declare(cls: type[T]) -> type[T]:
        names = fields_dict(cls)  # type: ignore[arg-type]
        stored = [each for each in names if each != topic]
        shape = Shape(stream, name, len(upgrades) + 1, ",".join(stored) + f":{topic}" * (topic in names))
        declared = EventType(shape, upgrades, attrgetter(topic) if topic else None, stored)
        cls.__event_type__ = declared  # type: ignore[attr-defined]
        return cls

    return declare


def dump(value: object) -> bytes:
    return cbor2.dumps(msgspec.to_builtins(value, builtin_types=(bytes,)))


def spelled_out(value: Any) -> Any:
    """For people to read: with the names of the fields that are stored by place."""
    if has(type(value)):
        return {name: spelled_out(getattr(value, name)) for name in fields_dict(type(value))}
    if hasattr(value, "_asdict") or isinstance(value, dict):
        return {name: spelled_out(each) for name, each in getattr(value, "_asdict", lambda: value)().items()}
    return list(map(spelled_out, value)) if isinstance(value, list | tuple) else value


def checksum(payload: bytes, *columns: object) -> int:
    return zlib.crc32(payload, zlib.crc32("\n".join(map(str, columns)).encode()))


@cache
def _shape_checksum(shape: Shape) -> int:
    return checksum(b"", *shape)


def _row_checksum(position: int, at_ms: int, shape: Shape, topic: str | None, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(f"{position}\n{at_ms}\n{topic}".encode(), _shape_checksum(shape)))


@cache
def _names(shape: Shape) -> tuple[list[str], str]:
    stored, _, topic = shape.fields.partition(":")
    return stored.split(",") if stored else [], topic


class Codec:
    def __init__(self, classes: Iterable[Any]) -> None:
        self._types: dict[type, EventType] = {}
        self._classes: dict[tuple[str, str], Any] = {}
        self.learn(classes)

    def learn(self, classes: Iterable[Any]) -> None:
        for cls in classes:
            declared = self._types[cls] = cls.__event_type__
            if self._classes.setdefault((declared.stream, declared.name), cls) is not cls:
                raise ValueError("two event classes share a stream and a name")

    def type_of(self, cls: type) -> EventType:
        return self._types[cls]

    def pack(self, event: object) -> Packed:
        """Done before an event joins a commit, so that a bad one fails its own append alone."""
        declared = self._types[type(event)]
        topic = declared.topic_of(event) if declared.topic_of else None
        if topic:
            topic.encode()
        return declared.shape, topic, dump([getattr(event, name) for name in declared.stored])

    def encode(self, position: int, at_ms: int, packed: Packed) -> Row:
        return Row(position, at_ms, *packed, _row_checksum(position, at_ms, *packed))

    def decode(self, row: Row) -> Record[Any]:
        if not isinstance(row.payload, bytes) or _row_checksum(*row[:-1]) != row.checksum:
            raise DamagedEvent(row.position, "does not match its checksum")
        stream, name, version, _ = row.shape
        cls = self._classes.get((stream, name))
        if cls is None or version > self._types[cls].shape.version:
            raise DamagedEvent(row.position, f"({stream}.{name} v{version}) is from a newer version")
        try:
            stored, topic_field = _names(row.shape)
            fields = dict(zip(stored, cbor2.loads(row.payload), strict=True))
            if topic_field:
                fields[topic_field] = row.topic
            for upgrade in self._types[cls].upgrades[version - 1 :]:
                fields = upgrade(fields)
            return Record(row.position, row.at_ms, msgspec.convert(fields, cls))
        except (cbor2.CBORDecodeError, ValueError) as error:
            raise DamagedEvent(row.position, f"cannot be read: {error}") from error
