"""Rebuilds the state of one stream, as of any position, from a snapshot and the events after it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import cbor2
import msgspec
from attrs import frozen

from eventlog.codec import checksum, dump
from eventlog.log import EventLog
from eventlog.records import Snapshot

S = TypeVar("S")


@frozen
class Fold(Generic[S]):
    """How a stream's events add up to a state. Raise `version` when the state's class or `step` changes."""

    stream: str
    initial: S
    step: Callable[[S, Any], S]
    version: int = 1


@frozen
class Replayed(Generic[S]):
    state: S
    position: int
    """That of the last event folded, or 0."""
    events_since_snapshot: int


async def replay(log: EventLog, fold: Fold[S], upto: int | None = None) -> Replayed[S]:
    state, position = await log.in_reader(lambda: _newest_snapshot(log, fold, upto))
    count = 0
    if position != upto:
        async for page in log.pages(stream=fold.stream, after=position, upto=upto):
            for record in page:
                state = fold.step(state, record.event)
            position, count = page[-1].position, count + len(page)
    return Replayed(state, position, count)


async def save_snapshot(log: EventLog, fold: Fold[S], state: S, position: int) -> int:
    """Returns the snapshot's size in bytes."""
    payload = dump(state)
    columns = (fold.stream, fold.version, position)
    await log.in_writer(lambda: log.store.save_snapshot(Snapshot(*columns, payload, checksum(payload, *columns))))
    return len(payload)


def _newest_snapshot(log: EventLog, fold: Fold[S], upto: int | None) -> tuple[S, int]:
    while found := log.store.snapshot(fold.stream, fold.version, upto):
        if isinstance(found.payload, bytes) and checksum(found.payload, *found[:3]) == found.checksum:
            return msgspec.convert(cbor2.loads(found.payload), type(fold.initial)), found.position
        upto = found.position - 1  # Snapshots are disposable: an older one, or the events, give the same state.
    return fold.initial, 0
