"""The log: appends from all tasks share commits, and nobody hears of an event before it is committed."""

import logging
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import trio
from attrs import Factory, define, frozen

from eventlog import checkpoints
from eventlog.checkpoints import Expired, StateKept
from eventlog.codec import Codec, Packed
from eventlog.projection import Cells, Projection
from eventlog.records import DamagedEvent, Record, Row, SideWrite, StorageError
from eventlog.store import Store

T = TypeVar("T")
logger = logging.getLogger(__name__)

PAGE_EVENTS = 250
MAX_WAITING_EVENTS = 100_000
MAX_READER_THREADS = 4
MAX_PROBLEMS = 100
PROBE_EVERY_S = 1


@define
class _Batch:
    """The appends that will share the next commit."""

    events: list[tuple[object, Packed]] = Factory(list)
    deletions: dict[str, list[Cells]] = Factory(dict)
    side: list[SideWrite] = Factory(list)
    sync: bool = False
    done: trio.Event = Factory(trio.Event)
    records: list[Record[Any]] = Factory(list)
    error: str | None = "the log stopped before the commit"


@frozen
class Verified:
    events: int
    problems: list[str]


@frozen
class Rebuilt:
    table: str
    rows: int
    rows_corrected: int


class EventLog:
    def __init__(
        self, store: Store, codec: Codec, projections: Sequence[Projection], now_ms: Callable[[], int]
    ) -> None:
        self.store = store
        self.codec = codec
        codec.learn(checkpoints.EVENTS)
        self.position = store.last_position()
        self.fault: str | None = None
        """Why the latest commit failed, until one succeeds."""
        self.rebuilds = 0
        """Tells whoever holds sums from a projection when to read them again."""
        self.horizon = 0
        """Events up to here may have expired."""
        self.kept: dict[str, StateKept] = {}
        """By stream, the state that its expired events added up to."""
        self.progress = (0, 0)
        """How many events the running `verify` or `rebuild` has passed, and of how many."""
        self.maintenance = trio.Lock()
        """Held by what deletes events, and by what needs all of them."""
        self.projections = projections
        self.now_ms = now_ms
        self._live_tables: dict[str, Projection] = {}
        self._batch = _Batch()
        self._wake_writer = trio.Event()
        self._committed = trio.lowlevel.ParkingLot()
        self._writing = trio.Lock()
        self._readers = trio.CapacityLimiter(MAX_READER_THREADS)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        """The writer. Appends wait while it is not running."""
        self.position = self.store.last_position()
        await self._find_horizon()
        async for page in self.pages(stream="kept"):
            self.kept.update({record.event.stream: record.event for record in page})
        self._live_tables = {each.table: each for each in self.projections if self.store.adopt(each)}
        if stale := [each for each in self.projections if each.table not in self._live_tables]:
            await self._rebuild(stale, compare=False)
        task_status.started()
        while True:
            if self.fault:
                await self._probe_until_woken()
            await self._wake_writer.wait()
            try:
                self._writing.acquire_nowait()  # Spares each commit a trip through the scheduler.
            except trio.WouldBlock:
                await self._writing.acquire()
            try:
                await self._write_batch()
            finally:
                self._writing.release()

    async def _find_horizon(self) -> None:
        for last in await self.read(stream="expiry", limit=1, newest_first=True):
            self.horizon = last.event.upto

    async def _write_batch(self) -> None:
        batch, self._batch, self._wake_writer = self._batch, _Batch(), trio.Event()
        try:
            await self._commit(batch)
            if self.store.upkeep_due():
                if not batch.side:  # Whoever erases a side value is answered once it has left the disk.
                    batch.done.set()
                await trio.to_thread.run_sync(self.store.upkeep)
        except StorageError as error:
            if self.fault is None:
                logger.error("the log cannot be written: %s", error)
            self.fault = str(error)
            if not batch.records:
                batch.error = self.fault
        finally:
            batch.done.set()

    async def _probe_until_woken(self) -> None:
        """So that health recovers even if nobody writes."""
        while self.fault and not self._wake_writer.is_set():
            with trio.move_on_after(PROBE_EVERY_S):
                await self._wake_writer.wait()
                return
            with suppress(StorageError):
                await self.in_writer(self.store.probe)
                self.fault = None

    async def append(
        self,
        events: Sequence[T],
        *,
        side: Sequence[SideWrite] = (),
        sync: bool = False,
        deletions: Mapping[str, list[Cells]] | None = None,
    ) -> list[Record[T]]:
        """Commit events, together and in order. Cancelling the wait does not take them back.

        A commit survives the death of the process. With `sync` it also survives a power cut.
        """
        batch = self._batch
        first = len(batch.events)
        if first >= MAX_WAITING_EVENTS:
            raise StorageError("the log is too far behind")
        batch.events += [(event, self.codec.pack(event)) for event in events]
        for table, keys in deletions.items() if deletions else ():
            batch.deletions.setdefault(table, []).extend(keys)
        batch.side += side
        batch.sync |= sync
        self._wake_writer.set()
        await batch.done.wait()
        if batch.error is not None:
            raise StorageError(batch.error)
        return batch.records[first : first + len(events)]

    async def _commit(self, batch: _Batch) -> None:
        at_ms = self.now_ms()
        records = [
            Record(position, at_ms, event) for position, (event, _) in enumerate(batch.events, self.position + 1)
        ]
        rows = [self.codec.encode(at, at_ms, packed) for at, (_, packed) in enumerate(batch.events, self.position + 1)]
        cells = _project(self._live_tables, records)
        for table, keys in batch.deletions.items():
            cells.setdefault(table, []).extend(keys)
        if batch.sync:
            await trio.to_thread.run_sync(lambda: self.store.commit(rows, cells, batch.side, sync=True))
        else:  # Cheaper than the hop to a thread would be.
            self.store.commit(rows, cells, batch.side, sync=False)
        self.position += len(records)
        batch.records, batch.error, self.fault = records, None, None
        self._committed.unpark_all()

    async def in_reader(self, read: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(read, limiter=self._readers)

    async def in_writer(self, write: Callable[[], T]) -> T:
        async with self._writing:
            return await trio.to_thread.run_sync(write)

    async def query(self, sql: str, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
        return await self.in_reader(lambda: self.store.query(sql, parameters))

    async def query_at_rest(self, sql: str, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Commits wait for it, so on return the rows reflect exactly the events up to `position`."""
        return await self.in_writer(lambda: self.store.query(sql, parameters))

    async def position_at(self, at_ms: int) -> int:
        """That of the last event committed by then, or 0."""

        def time_after(position: int) -> int:
            return self.store.read(after=position, limit=1)[0].at_ms

        return await self.in_reader(lambda: bisect_right(range(self.position), at_ms, key=time_after))

    async def drop_snapshots(self, stream: str | None, upto: int) -> None:
        await self.in_writer(lambda: self.store.drop_snapshots(stream, upto))

    async def read(
        self,
        *,
        stream: str | None = None,
        topic: str | None = None,
        after: int = 0,
        upto: int | None = None,
        limit: int = PAGE_EVENTS,
        newest_first: bool = False,
    ) -> list[Record[Any]]:
        """Raises `DamagedEvent` rather than leave an event out."""
        rows = await self.in_reader(
            lambda: self.store.read(
                stream=stream, topic=topic, after=after, upto=upto, limit=limit, newest_first=newest_first
            )
        )
        return [self.codec.decode(row) for row in rows]

    async def pages(
        self, *, stream: str | None = None, after: int = 0, upto: int | None = None
    ) -> AsyncIterator[list[Record[Any]]]:
        while page := await self.read(stream=stream, after=after, upto=upto):
            yield page
            if len(page) < PAGE_EVENTS:
                return
            after = page[-1].position

    async def follow(self, after: int) -> list[Record[Any]]:
        """Wait for the next events after a position.

        A subscriber calls this in a loop. It reads from the store, so a slow one misses nothing and holds no memory.
        """
        while self.position <= after:
            await self._committed.park()
        return await self.read(after=after)

    async def verify(self) -> Verified:
        """Check the file, and that every event is there or has expired, matches its checksum and can be read."""
        async with self._maintaining():
            problems = await self.in_reader(self.store.problems)
            with suppress(DamagedEvent):  # It is named below. The log need not be running.
                await self._find_horizon()
            position = count = unexplained = 0
            last = self.position

            def next_rows() -> list[Row]:
                return self.store.read(after=position, upto=last, limit=PAGE_EVENTS)

            while len(problems) < MAX_PROBLEMS and (rows := await self.in_reader(next_rows)):
                self.progress = (position, last)
                for row in rows:
                    unexplained += max(0, min(row.position - 1, self.horizon) - position)
                    if (first_missing := max(position, self.horizon) + 1) < row.position:
                        problems.append(f"events {first_missing} to {row.position - 1} are missing")
                    position, count = row.position, count + 1
                    try:
                        if isinstance(event := self.codec.decode(row).event, Expired):
                            unexplained -= event.count
                    except DamagedEvent as damage:
                        problems.append(str(damage))
            if unexplained and not problems:
                problems.append(f"{unexplained} of the events up to {self.horizon} are missing, and did not expire")
        return Verified(count, problems[:MAX_PROBLEMS])

    async def rebuild(self, *, dry_run: bool = False) -> list[Rebuilt]:
        """Derive every projection again while appends go on, and drop the snapshots. A dry run only compares."""
        async with self._maintaining():
            rebuilt = await self._rebuild(self.projections, compare=True, dry_run=dry_run)
            if not dry_run:
                await self.drop_snapshots(None, self.position)
                self.rebuilds += 1
        return rebuilt

    @asynccontextmanager
    async def _maintaining(self) -> AsyncIterator[None]:
        async with self.maintenance:
            self.progress = (0, 0)
            try:
                yield
            finally:
                self.progress = (0, 0)

    async def _rebuild(
        self, projections: Sequence[Projection], *, compare: bool, dry_run: bool = False
    ) -> list[Rebuilt]:
        """One pass over the events fills a draft of each."""
        drafts = {await self.in_writer(partial(self.store.create_draft, each)): each for each in projections}

        async def fill(cells: dict[str, list[Cells]]) -> None:
            self.store.commit((), cells, (), sync=False)
            if self.store.upkeep_due():
                await trio.to_thread.run_sync(self.store.upkeep)

        async for page in self.pages(stream="expiry"):  # First, since they stand for the oldest events.
            for totals in (record.event.totals for record in page):
                async with self._writing:
                    await fill({it: totals[of.table].fitted_to(of) for it, of in drafts.items() if of.table in totals})
        position = 0
        async for page in self.pages():
            async with self._writing:
                await fill(_project(drafts, page))
            self.progress = (position := page[-1].position), self.position
        async with self._writing:
            async for page in self.pages(after=position):
                await fill(_project(drafts, page))
            self._live_tables |= drafts  # From here each commit keeps the drafts up to date.
        try:
            return [await self._conclude(*each, compare=compare, dry_run=dry_run) for each in drafts.items()]
        finally:
            self._live_tables = {table: each for table, each in self._live_tables.items() if table not in drafts}

    async def _conclude(self, draft: str, projection: Projection, *, compare: bool, dry_run: bool) -> Rebuilt:
        counts = await self.in_reader(lambda: self.store.draft_differences(projection)) if compare else (0, 0)
        async with self._writing:
            del self._live_tables[draft]
            await trio.to_thread.run_sync(self.store.drop_draft if dry_run else self.store.publish_draft, projection)
            self._live_tables[projection.table] = projection
        return Rebuilt(projection.table, *counts)


def _project(tables: Mapping[str, Projection], records: Sequence[Record[Any]]) -> dict[str, list[Cells]]:
    kinds = {type(record.event) for record in records}
    return {table: each.project(records) for table, each in tables.items() if not kinds.isdisjoint(each.rows)}
