"""The values that pass between the log, its store and its users."""

from typing import Generic, NamedTuple, TypeVar

from attrs import frozen

E_co = TypeVar("E_co", covariant=True)


@frozen
class Record(Generic[E_co]):
    """A committed event. Positions count from 1 across all streams."""

    position: int
    at_ms: int
    event: E_co


class Shape(NamedTuple):
    """What the rows of one kind of event share, and is stored once."""

    stream: str
    type: str
    version: int
    fields: str
    """The names of the payload's values, with commas between. One that the topic stands for follows a colon."""


class Row(NamedTuple):
    """An event as it is stored."""

    position: int
    at_ms: int
    shape: Shape
    topic: str | None
    payload: bytes
    checksum: int


class Snapshot(NamedTuple):
    stream: str
    version: int
    position: int
    payload: bytes
    checksum: int


@frozen
class SideWrite:
    """A value kept beside the log, written in an event's transaction. `None` erases it from the disk."""

    key: str
    value: bytes | None


class StorageError(Exception):
    """The store cannot be opened, read or written. A failed write changed nothing."""


class DamagedEvent(StorageError):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(f"event {position} {problem}")
        self.position = position
