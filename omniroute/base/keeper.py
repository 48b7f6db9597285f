"""The actor that owns one stream's state: decide, append, fold, reply."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Generic, NoReturn, TypeVar

import trio
from attrs import frozen

from actors import Child, Mailbox, Reply
from eventlog import EventLog, Fold, SideWrite, StorageError, replay, save_snapshot
from omniroute.base.errors import Refusal

S = TypeVar("S")
K = TypeVar("K")
V = TypeVar("V")

MAILBOX_CAPACITY = 256
ASK_DEADLINE_S = 15
SNAPSHOT_AFTER_EVENTS = 200
SNAPSHOT_BYTES_PER_EVENT = 100

Decide = Callable[[S], Sequence[object]]
"""Gives the events, and any `SideWrite`s, that a change leads to, or raises a `Refusal`."""


@frozen
class _Change(Generic[S]):
    decide: Decide[S]
    reply: Reply[S]


class Keeper(Generic[S]):
    """Readers take `state`, which holds exactly the stream's events up to `position`, without a message."""

    def __init__(self, log: EventLog, fold: Fold[S], *, sync: bool) -> None:
        self.state = fold.initial
        self.position = 0
        self.child = Child(fold.stream, self._run)
        self._log = log
        self.fold = fold
        self._sync = sync
        self._turn = trio.Lock()
        self._mailbox = Mailbox[_Change[S]](MAILBOX_CAPACITY)
        self._events_until_snapshot = SNAPSHOT_AFTER_EVENTS

    async def change(self, decide: Decide[S]) -> S:
        """Returns the state right after the change, once that is committed."""
        return await self._mailbox.ask(lambda reply: _Change(decide, reply), within_s=ASK_DEADLINE_S)

    async def state_at(self, position: int) -> S:
        """Rebuilt from the log, never taken from memory."""
        return (await replay(self._log, self.fold, position)).state

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        async with self._turn:
            replayed = await replay(self._log, self.fold)
            self.state, self.position = replayed.state, replayed.position
        self._events_until_snapshot = SNAPSHOT_AFTER_EVENTS - replayed.events_since_snapshot
        task_status.started()
        await self._mailbox.serve(self._handle_in_turn)

    async def _handle_in_turn(self, changes: list[_Change[S]]) -> None:
        try:
            self._turn.acquire_nowait()  # Spares every request a trip through the scheduler.
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            await self._handle(changes)
        finally:
            self._turn.release()

    async def _handle(self, changes: list[_Change[S]]) -> None:
        state = self.state
        events: list[object] = []
        side: list[SideWrite] = []
        answers: list[S | Refusal] = []
        for change in changes:
            try:
                decided = change.decide(state)
            except Refusal as refusal:
                answers.append(refusal)
                continue
            for each in decided:
                if isinstance(each, SideWrite):
                    side.append(each)
                else:
                    events.append(each)
                    state = self.fold.step(state, each)
            answers.append(state)
        if events:
            try:
                records = await self._log.append(events, side=side, sync=self._sync)
            except StorageError as error:
                for change in changes:  # Even a refusal may rest on an event that was just lost.
                    change.reply.fail(StorageError(str(error)))
                return
            self.state, self.position = state, records[-1].position
        for change, answer in zip(changes, answers, strict=True):
            change.reply.fail(answer) if isinstance(answer, Refusal) else change.reply.send(answer)
        await self._snapshot_if_due(len(events))

    async def _snapshot_if_due(self, new_events: int) -> None:
        self._events_until_snapshot -= new_events
        if self._events_until_snapshot <= 0:
            with suppress(StorageError):
                size = await save_snapshot(self._log, self.fold, self.state, self.position)
                # A large state is saved less often, so snapshots never outgrow the events that they stand for.
                self._events_until_snapshot = max(SNAPSHOT_AFTER_EVENTS, size // SNAPSHOT_BYTES_PER_EVENT)


class Draft:
    """Changes to several keepers of one log. Each decision sees those before it, and nobody else does."""

    def __init__(self, states: Mapping[Keeper[Any], Any]) -> None:
        self.states = dict(states)
        self.events: list[tuple[Keeper[Any], object]] = []
        self.side: list[SideWrite] = []

    def state(self, keeper: Keeper[S]) -> S:
        state: S = self.states[keeper]
        return state

    def add(self, keeper: Keeper[Any], decided: Iterable[object]) -> None:
        for each in decided:
            if isinstance(each, SideWrite):
                self.side.append(each)
            else:
                self.events.append((keeper, each))
                self.states[keeper] = keeper.fold.step(self.states[keeper], each)

    async def commit(self) -> None:
        """One transaction, after which all the states change in the same instant. Call it within `together`."""
        if not self.events:
            return
        with trio.CancelScope(shield=True):
            log = self.events[0][0]._log
            records = await log.append([event for _, event in self.events], side=self.side, sync=True)
            for (keeper, _), record in zip(self.events, records, strict=True):
                keeper.state, keeper.position = self.states[keeper], record.position
                keeper._events_until_snapshot -= 1
            for keeper in self.states:
                await keeper._snapshot_if_due(0)


@asynccontextmanager
async def together(keepers: Sequence[Keeper[Any]]) -> AsyncIterator[Draft]:
    """Other changes to these keepers wait meanwhile. Readers do not."""
    async with AsyncExitStack() as turns:
        for keeper in sorted(keepers, key=lambda each: each.fold.stream):  # One order for all, so none deadlock.
            await turns.enter_async_context(keeper._turn)
        yield Draft({keeper: keeper.state for keeper in keepers})


def without(mapping: Mapping[K, V], key: K) -> dict[K, V]:
    rest = dict(mapping)
    rest.pop(key, None)
    return rest
