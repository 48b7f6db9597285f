"""Deletes old events, and leaves a checkpoint in their place, so that no total and no state changes."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import msgspec
import trio

from eventlog.checkpoints import Expired, StateKept, Totals
from eventlog.log import EventLog
from eventlog.projection import Cells, Projection
from eventlog.records import Record
from eventlog.replay import Fold, kept_state
from eventlog.store import EVENTS_TABLE


async def expire_some(
    log: EventLog, before_ms: int, streams: Collection[str], folds: Sequence[Fold[Any]]
) -> int | None:
    """One small transaction, for the events of `streams` and `folds`. Returns how many went, or `None` at the end."""
    async with log.maintenance:
        upto, now_ms = await log.position_at(before_ms - 1), log.now_ms()
        after, expiring = log.horizon, {*streams, "kept", *(fold.stream for fold in folds)}
        doomed: list[Record[Any]] = []
        while not doomed:
            # A time in the future comes from a clock that was wrong, and must not hold the rest up for ever.
            page = await log.read(after=after, upto=upto)
            if not (page := list(takewhile(lambda record: not before_ms <= record.at_ms <= now_ms, page))):
                return None
            doomed, after = [each for each in page if _stream_of(log, each) in expiring], page[-1].position
        kept = [state for fold in folds if (state := _state_after(log, fold, doomed))]
        # A replay starts from these at once, so none reads events that are about to go.
        log.kept.update({each.stream: each for each in kept})
        rows = [(each, cells) for each in log.projections if (cells := each.project(doomed))]
        totals = {each.table: _added_up(each, cells) for each, cells in rows if each.sums}
        details = {it.table: list(map(it.key_of, cells)) for it, cells in rows if not (it.sums or it.transient)}
        details[EVENTS_TABLE] = [(record.position,) for record in doomed]
        with trio.CancelScope(shield=True):
            await log.append([*kept, Expired(after, len(doomed), totals)], deletions=details)
            log.horizon = after
        for each in kept:
            await log.drop_snapshots(each.stream, each.position)
        return len(doomed)


def _stream_of(log: EventLog, record: Record[Any]) -> str:
    return log.codec.type_of(type(record.event)).stream


def _state_after(log: EventLog, fold: Fold[Any], doomed: Sequence[Record[Any]]) -> StateKept | None:
    """`None` if the stream's kept state can stay as it is."""
    state, position = kept_state(log, fold)
    own = [record for record in doomed if _stream_of(log, record) == fold.stream]
    old_states = [record.event for record in doomed if isinstance(record.event, StateKept)]
    if not own and not any((each.stream, each.position) == (fold.stream, position) for each in old_states):
        return None
    for record in own:
        if record.position > position:
            state, position = fold.step(state, record.event), record.position
    return StateKept(fold.stream, position, msgspec.to_builtins(state, builtin_types=(bytes,)))


def _added_up(projection: Projection, rows: list[Any]) -> Totals:
    summed = [name in projection.sums for name in projection.columns]
    merged: dict[Cells, Any] = {}
    for row in rows:
        earlier = merged.get(key := projection.key_of(row))
        pairs = zip(earlier or row, row, summed, strict=True)
        merged[key] = tuple(old + new if adds else new for old, new, adds in pairs) if earlier else row
    plain = [tuple(int(cell) if isinstance(cell, bool) else cell for cell in row) for row in merged.values()]
    return Totals(tuple(projection.columns), plain)
