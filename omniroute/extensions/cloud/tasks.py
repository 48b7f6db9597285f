"""What a task is, and the actor that keeps tasks. Events hold their status; all their text lies beside the log."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from attrs import Factory, frozen
from msgspec import Meta, Struct

from eventlog import EventLog, Fold, SideWrite, event
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, not_found, quoted
from omniroute.base.keeper import Keeper, without

Status = Literal["queued", "running", "awaiting_approval", "completed", "failed", "cancelled", "unknown"]
ENDED = ("completed", "failed", "cancelled")
MAX_TASKS = 1000
Text = Annotated[str, Meta(max_length=10_000, pattern=r"\S")]
_Name = Annotated[str, Meta(min_length=1, max_length=500)]
_TASKS, _ACTIVITIES = "cloud/task/", "cloud/activities/"


class Fields(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Repository(Fields, frozen=True):
    repo_name: _Name | None = None
    repo_url: _Name | None = None
    branch: _Name | None = None


class Wishes(Fields, frozen=True):
    auto_create_pr: bool | None = None
    plan_approval_required: bool = False
    environment: Annotated[dict[_Name, Annotated[str, Meta(max_length=4096)]], Meta(max_length=50)] = {}


class Order(Fields, frozen=True):
    provider_id: str
    prompt: Text
    source: Repository
    options: Wishes = Wishes()


class Activity(Fields, frozen=True):
    id: str
    type: Literal["plan", "command", "code_change", "message", "error", "completion"]
    content: str
    timestamp: str | None = None
    metadata: dict[str, str] = {}


class Outcome(Fields, frozen=True):
    pr_url: str | None = None
    pr_number: int | None = None
    summary: str | None = None


class Task(Order, frozen=True, kw_only=True):
    id: str
    status: Status = "unknown"
    vendor_status: str | None = None
    external_id: str | None = None
    """`None` until the vendor has confirmed the task."""
    url: str | None = None
    result: Outcome | None = None
    error: str | None = None
    created_at: str
    updated_at: str
    completed_at: str | None = None
    cancelled_at: str | None = None


@frozen
class Entry:
    provider: str
    status: Status
    unconfirmed: str | None
    """A keyed hash of the order, for as long as nobody knows whether the vendor took it."""


@frozen
class Board:
    entries: Mapping[str, Entry] = Factory(dict)


@event("cloud", "task_changed")
@frozen
class TaskChanged:
    id: str
    entry: Entry | None
    action: str
    by: str


def _fold(board: Board, changed: TaskChanged) -> Board:
    return Board({**board.entries, changed.id: changed.entry} if changed.entry else without(board.entries, changed.id))


class Tasks(Keeper[Board]):
    def __init__(self, log: EventLog) -> None:
        super().__init__(log, Fold("cloud", Board(), _fold), sync=True)

    async def add(self, task: Task, order_hash: str, by: str) -> None:
        def decide(board: Board) -> list[object]:
            if twin := next((id for id, each in board.entries.items() if each.unconfirmed == order_hash), None):
                message = f"The same task was sent as {twin}, and may be running. Look at the vendor's site."
                raise Refusal(409, "unconfirmed", f"{message} To send it again, run `omniroute agents remove {twin}`.")
            room: list[object] = []
            if len(board.entries) >= MAX_TASKS:
                if not (ended := [id for id, each in board.entries.items() if each.status in ENDED]):
                    raise Refusal(409, "too_many", f"{MAX_TASKS} tasks have not been seen to end. Remove some.")
                room = _removal(min(ended), by)
            return [*room, *_saving(task, (), order_hash, "create", by)]

        await self.change(decide)

    async def save(self, task: Task, activities: Sequence[Activity], action: str, by: str) -> None:
        def decide(board: Board) -> list[object]:
            if (old := board.entries.get(task.id)) is None:
                return []
            return _saving(task, activities, None if task.external_id else old.unconfirmed, action, by)

        await self.change(decide)

    async def remove(self, id: str, by: str) -> None:
        await self.change(lambda board: _removal(id, by) if id in board.entries else [])

    async def load(self, id: str) -> tuple[Task, list[Activity]]:
        def read() -> tuple[Task, list[Activity]]:
            task, activities = (self._log.store.side_values(key)[key] for key in (_TASKS + id, _ACTIVITIES + id))
            return msgspec.json.decode(task, type=Task), msgspec.json.decode(activities, type=list[Activity])

        try:
            return await self._log.in_reader(read)
        except KeyError:
            raise not_found(f"No task has the id {quoted(id)}. See `omniroute agents list`.") from None

    async def load_all(self, ids: Sequence[str]) -> list[Task]:
        def read() -> list[Task]:
            stored = self._log.store.side_values(_TASKS)
            return [msgspec.json.decode(stored[_TASKS + id], type=Task) for id in ids if _TASKS + id in stored]

        return await self._log.in_reader(read)


def _saving(task: Task, activities: Sequence[Activity], unconfirmed: str | None, action: str, by: str) -> list[object]:
    return [
        TaskChanged(task.id, Entry(task.provider_id, task.status, unconfirmed), action, by),
        SideWrite(_TASKS + task.id, jsonio.encode(task)),
        SideWrite(_ACTIVITIES + task.id, jsonio.encode(activities)),
    ]


def _removal(id: str, by: str) -> list[object]:
    return [TaskChanged(id, None, "remove", by), SideWrite(_TASKS + id, None), SideWrite(_ACTIVITIES + id, None)]
