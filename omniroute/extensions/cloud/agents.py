"""What the routes and commands of cloud agents call."""

import re
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec.structs import asdict, replace

from actors import Child
from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso, new_id
from omniroute.base.errors import Refusal, invalid
from omniroute.context.hub import SourceHub
from omniroute.extensions.cloud.accounts import Accounts, known
from omniroute.extensions.cloud.tasks import (
    ENDED,
    Activity,
    Fields,
    Order,
    Outcome,
    Repository,
    Status,
    Task,
    TaskChanged,
    Tasks,
    Text,
)
from omniroute.extensions.cloud.vendor import Progress

EVENTS: tuple[type, ...] = (TaskChanged,)
MAX_ACTIVITIES = 200
MAX_TEXT_CHARS = 10_000
_NOT_TAKEN = ("unreachable", "source_refused", "source_refused_key", "rate_limited", "not_found", "conflict")
_UNCONFIRMED = "The vendor has not confirmed this task, which may be running all the same. Look at their site."
_REPOSITORY = re.compile(
    r"(?:https://([\w.:-]+)/|git@([\w.-]+):)?([\w-]+(?:/(?!\.+(?:/|$))[\w.-]+?)+)(?:\.git)?/?", re.ASCII
)


class Action(Fields, frozen=True):
    action: Literal["approve", "message", "cancel"]
    message: Text | None = None


class CloudAgents:
    def __init__(self, log: EventLog, hub: SourceHub, vault: Vault, clock: Clock) -> None:
        self.accounts = Accounts(hub)
        self._tasks = Tasks(log)
        self._vault = vault
        self._clock = clock
        self._turns = WeakValueDictionary[str, trio.Lock]()
        self.children: list[Child] = [self._tasks.child]

    async def create(self, order: Order, caller: Caller) -> dict[str, Any]:
        """The task is stored before it is sent, so neither a crash nor a lost reply lets it be sent twice unawares."""
        order = replace(order, provider_id=known(order.provider_id), source=_completed(order.source))
        vendor = self.accounts.vendor(order.provider_id)
        vendor.check(order)
        body, now_ms = await vendor.prepare(order), self._clock()
        names_only = replace(order.options, environment=dict.fromkeys(order.options.environment, "[redacted]"))
        fields = asdict(replace(order, options=names_only))
        task = Task(
            **fields, id=new_id("task", now_ms), error=_UNCONFIRMED, created_at=iso(now_ms), updated_at=iso(now_ms)
        )
        async with self._turn(task.id):
            with trio.CancelScope(shield=True):  # A caller who hangs up must not cost us the vendor's id.
                await self._tasks.add(task, self._vault.keyed_hash(jsonio.encode(order)), caller.id)
                try:
                    started = await vendor.start(body)
                except Refusal as refusal:
                    if refusal.code in _NOT_TAKEN:
                        await self._tasks.remove(task.id, caller.id)
                    else:
                        refusal.message += f" It is kept as {task.id}, with the status unknown."
                    raise
                task = replace(task, status="queued", external_id=started.id, url=started.url, error=None)
                await self._tasks.save(task, (), "confirm", caller.id)
        return _shown(task, [])

    async def listed(self, provider: str | None, status: Status | None, offset: int, limit: int) -> list[Task]:
        """Newest first, as last seen."""
        provider = known(provider) if provider else None
        entries = self._tasks.state.entries.items()
        ids = [id for id, each in entries if provider in (None, each.provider) and status in (None, each.status)]
        return await self._tasks.load_all(sorted(ids, reverse=True)[offset : offset + limit])

    async def status(self, id: str, caller: Caller) -> dict[str, Any]:
        async with self._turn(id):
            return _shown(*await self._refreshed(id, caller))

    async def act(self, id: str, action: Action, caller: Caller) -> dict[str, Any]:
        if (action.action == "message") != (action.message is not None):
            raise invalid("message", "goes with the action message, which requires it")
        async with self._turn(id):
            task, activities, stale = await self._refreshed(id, caller)
            if task.external_id is None:
                raise Refusal(409, "unconfirmed", _UNCONFIRMED)
            vendor, now = self.accounts.vendor(task.provider_id), iso(self._clock())
            with trio.CancelScope(shield=True):
                if action.message is not None:
                    activities = _merged(activities, await vendor.message(task, action.message))
                    task = replace(task, status="running", completed_at=None, cancelled_at=None)
                elif task.status in ENDED and not stale:
                    raise Refusal(409, "conflict", f"The task has ended already: it is {task.status}.")
                elif action.action == "approve":
                    await vendor.approve(task)
                    task = replace(task, status="running")
                else:
                    await vendor.cancel(task)
                    task = replace(task, status="cancelled", completed_at=now, cancelled_at=now)
                task = replace(task, vendor_status=None, updated_at=now)
                await self._tasks.save(task, activities, action.action, caller.id)
        return _shown(task, activities)

    async def remove(self, id: str, caller: Caller, *, force: bool) -> None:
        async with self._turn(id):
            task = (await self._tasks.load(id))[0]
            if task.external_id and not force and (await self._refreshed(id, caller))[0].status not in ENDED:
                message = "The task may still be running, and removing it would not stop it."
                raise Refusal(409, "conflict", f"{message} Cancel it first, or remove it with force.")
            await self._tasks.remove(id, caller.id)

    def _turn(self, id: str) -> trio.Lock:
        return self._turns.setdefault(id, trio.Lock())

    async def _refreshed(self, id: str, caller: Caller) -> tuple[Task, list[Activity], str | None]:
        """If the vendor cannot be asked, the task as last seen, and why."""
        old, activities = await self._tasks.load(id)
        if old.external_id is None:
            return old, activities, None
        try:
            progress = await self.accounts.vendor(old.provider_id).read(old)
        except Refusal as refusal:
            return old, activities, refusal.message
        seen = [replace(each, content=self._text(each.content) or "") for each in progress.activities[-MAX_ACTIVITIES:]]
        task, merged = self._following(old, progress), _merged(activities, seen)
        if (task, merged) != (old, activities):
            await self._tasks.save(task := replace(task, updated_at=iso(self._clock())), merged, "refresh", caller.id)
        return task, merged, None

    def _following(self, task: Task, progress: Progress) -> Task:
        number = re.search(r"/(?:pull|merge_requests)/([0-9]{1,9})$", progress.pr_url or "")
        result = Outcome(self._text(progress.pr_url), int(number[1]) if number else None, self._text(progress.summary))
        return replace(
            task,
            status=progress.status,
            vendor_status=self._text(progress.vendor_status),
            result=None if result == Outcome() else result,
            error=self._text(progress.error),
            completed_at=(task.completed_at or iso(self._clock())) if progress.status in ENDED else None,
        )

    def _text(self, said: str | None) -> str | None:
        return said and self._vault.scrub(said)[:MAX_TEXT_CHARS]


def _completed(source: Repository) -> Repository:
    """With both a name and a URL, from either."""
    found = _REPOSITORY.fullmatch((source.repo_url or source.repo_name or "").strip())
    if found is None:
        raise invalid("source", "needs repoName as owner/repo, or repoUrl as https://host/owner/repo with no password")
    if source.repo_url and source.repo_name and not f"/{found[3]}".lower().endswith(f"/{source.repo_name.lower()}"):
        raise invalid("source", "repoName and repoUrl name different repositories")
    return Repository(found[3], f"https://{found[1] or found[2] or 'github.com'}/{found[3]}", source.branch)


def _merged(old: Sequence[Activity], new: Sequence[Activity]) -> list[Activity]:
    ids = {each.id for each in new}
    return [*(each for each in old if each.id not in ids), *new][-MAX_ACTIVITIES:]


def _shown(task: Task, activities: list[Activity], refresh_error: str | None = None) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(task)
    return shown | {"activities": activities} | ({"refreshError": refresh_error} if refresh_error else {})
