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
    """For a position among expired events, it is the state after those."""
    while True:
        kept = log.kept.get(fold.stream)
        state, position = await log.in_reader(lambda: _newest_snapshot(log, fold, upto))
        if kept and kept.position > position:
            state, position = kept_state(log, fold)
        count = 0
        if upto is None or position < upto:
            async for page in log.pages(stream=fold.stream, after=position, upto=upto):
                for record in page:
                    state = fold.step(state, record.event)
                position, count = page[-1].position, count + len(page)
        if log.kept.get(fold.stream) is kept:  # Otherwise some of its events expired meanwhile.
            return Replayed(state, position, count)


def kept_state(log: EventLog, fold: Fold[S]) -> tuple[S, int]:
    kept = log.kept.get(fold.stream)
    return (msgspec.convert(kept.state, type(fold.initial)), kept.position) if kept else (fold.initial, 0)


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
