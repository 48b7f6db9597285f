"""The one path of every tool call: validate, check scopes, run, append the event."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from itertools import count
from typing import Any, cast

import msgspec
import trio
from attrs import define, frozen

from eventlog import EventLog, StorageError
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.arrears import Arrears
from omniroute.base.drain import Drain
from omniroute.base.errors import Refusal, quoted
from omniroute.base.faults import as_refusal
from omniroute.compression import tree
from omniroute.extensions.skills.executor import SkillExecutor
from omniroute.tools.audit import ToolBegan, ToolCalled
from omniroute.tools.brevity import Brevity
from omniroute.tools.declaration import PREFIX, Result, SoftFailure, Tool, tool
from omniroute.tools.profile import CORE, Profile
from omniroute.tools.skills import SKILL_PREFIX, as_tool

UNKNOWN_TOOL = "(unknown)"
"""Stands in the log for a name that no tool has, since that name is the caller's text."""

_canonical_json = msgspec.json.Encoder(order="sorted").encode


async def _unheard(done: float, message: str) -> None:
    pass


@frozen
class Progress:
    report: Callable[[float, str], Awaitable[None]] = _unheard


@frozen
class Client:
    """Who makes a call. A tool can ask for the whole or any part by its type."""

    caller: Caller
    profile: Profile = Profile()
    progress: Progress = Progress()


@frozen
class Output:
    result: Result
    text: str


@define
class _Entry:
    """A call's audit row in the making."""

    tool: Tool | None
    arguments: object
    caller: Caller
    began_at: float
    error_code: str | None = "cancelled"
    summary: Mapping[str, object] | None = None
    input_hash: str | None = None
    slot: int | None = None

    def succeed(self, result: Result, size_bytes: int) -> None:
        self.error_code = result.code if isinstance(result, SoftFailure) else None
        if self.tool and self.tool.audit_level != "none":
            facts = self.tool.audit_facts(result) if self.tool.audit_facts and not self.error_code else {}
            self.summary = {**facts, "bytes": size_bytes}


@tool(effect="any")
async def omniroute_call_tool(*, name: str, arguments: dict[str, Any] | None = None) -> Result:
    """Call any tool that omniroute_tool_search finds."""
    return {"name": name, "arguments": arguments or {}}  # The toolbox goes on from here, so there is one audit row.


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool],
        collaborators: Iterable[object],
        log: EventLog,
        vault: Vault,
        drain: Drain,
        brevity: Brevity,
    ) -> None:
        self.tools = {each.name: each for each in tools}
        self._collaborators = {type(each): each for each in (*collaborators, self, brevity)}
        self.brevity = brevity
        self._log = log
        self._vault = vault
        self._drain = drain
        self._slots: set[int | None] = set()
        self._owed = Arrears[ToolCalled]("audit", self._write)
        self.child = self._owed.child
        supplied = {*self._collaborators, Client, Caller, Profile, Progress}
        if missing := {need for each in self.tools.values() for need in each.needs} - supplied:
            raise TypeError(f"no collaborator is given for {missing}")

    def full_name(self, name: str) -> str:
        return PREFIX + name if PREFIX + name in self.tools else name

    def reachable_by(self, client: Client) -> list[Tool]:
        caller, profile = client.caller, client.profile
        known = (*self.tools.values(), *self._skills_of(caller))
        usable = [each for each in known if not (profile.hides(each) or caller.missing(each.scopes))]
        return usable if profile.core else usable[: profile.max_tools]

    def _skills_of(self, caller: Caller) -> list[Tool]:
        return list(map(as_tool, cast(SkillExecutor, self._collaborators[SkillExecutor]).offered_to(caller)))

    def _find(self, name: str, caller: Caller) -> Tool | None:
        if name.startswith(SKILL_PREFIX):
            return next((each for each in self._skills_of(caller) if each.name == name), None)
        return self.tools.get(name)

    def listed_for(self, client: Client) -> list[Tool]:
        reachable = self.reachable_by(client)
        if not client.profile.core:
            return reachable
        by_name = [omniroute_call_tool] * client.profile.offers(omniroute_call_tool)
        return [*by_name, *(each for each in reachable if each.name in CORE)][: client.profile.max_tools]

    async def call(self, name: str, arguments: object, client: Client) -> Output:
        """Whatever happens, the call is in the log before its caller hears. Every error is a `Refusal`."""
        entry = _Entry(self._find(name, client.caller), arguments, client.caller, trio.current_time())
        with self._drain.admit():
            try:
                if name == omniroute_call_tool.name and client.profile.offers(omniroute_call_tool):
                    entry.tool = omniroute_call_tool
                    inner = await omniroute_call_tool.run(**omniroute_call_tool.validate(arguments))
                    name = self.full_name(inner["name"])
                    entry.tool, entry.arguments = self._find(name, client.caller), inner["arguments"]
                if entry.tool is None or self._is_hidden(entry.tool, client):
                    raise Refusal(404, "tool_not_found", f"Tool {quoted(name)} not found")
                result = await self._run(entry.tool, entry, client)
                text = jsonio.encode(result)
                if tree.SIGN.encode() in text and not (entry.tool.verbatim or isinstance(result, SoftFailure)):
                    text = jsonio.encode(result := await self.brevity.fold_trees(result, client.caller))
                entry.succeed(result, len(text))
                return Output(result, text.decode())
            except Exception as error:
                refusal = as_refusal(error)
                entry.error_code = refusal.code
                if missing := refusal.details.get("missingScopes"):
                    entry.summary = {"missingScopes": missing}
                raise refusal from None
            finally:
                await self._record(entry)

    async def note_malformed(self, name: object, arguments: object, caller: Caller) -> None:
        """For a call that the protocol refused before it got here."""
        found = self.tools.get(name) if isinstance(name, str) else None
        await self._record(_Entry(found, arguments, caller, trio.current_time(), "invalid_arguments"))

    def _is_hidden(self, found: Tool, client: Client) -> bool:
        if client.profile.max_tools and not client.caller.missing(found.scopes):
            return not any(each.name == found.name for each in self.reachable_by(client))
        return client.profile.hides(found)

    async def _run(self, found: Tool, entry: _Entry, client: Client) -> Result:
        given = found.validate(entry.arguments)
        if missing := client.caller.missing(found.scopes):
            message = f"Insufficient MCP scopes for {found.name}. Missing: {', '.join(missing)}."
            raise Refusal(403, "scope_denied:missing_scopes", message, details={"missingScopes": missing})
        own: dict[type, object] = {
            Client: client,
            Caller: client.caller,
            Profile: client.profile,
            Progress: client.progress,
        }
        needed = [own[need] if need in own else self._collaborators[need] for need in found.needs]
        if found.effect != "reads":
            entry.slot = next(slot for slot in count() if slot not in self._slots)
            self._slots.add(entry.slot)
            try:
                await self._log.append([ToolBegan(found.name, entry.caller.id, self._input_hash(entry), entry.slot)])
            except StorageError:
                self._slots.remove(entry.slot)
                entry.slot = None
                raise
        with trio.move_on_after(client.profile.read_timeout_s if found.effect == "reads" else float("inf")):
            return await found.run(*needed, **given)
        raise Refusal(504, "timeout", f"{found.name} took longer than OMNIROUTE_MCP_FETCH_TIMEOUT_MS allows.")

    def _input_hash(self, entry: _Entry) -> str | None:
        if entry.input_hash is None and (entry.tool is None or entry.tool.audit_level != "none"):
            entry.input_hash = self._vault.keyed_hash(_canonical_json(entry.arguments))
        return entry.input_hash

    async def _record(self, entry: _Entry) -> None:
        called = ToolCalled(
            entry.tool.name if entry.tool else UNKNOWN_TOOL,
            entry.caller.id,
            self._input_hash(entry),
            None if entry.summary is None else jsonio.encode(entry.summary).decode(),
            round((trio.current_time() - entry.began_at) * 1000),
            entry.error_code,
            entry.slot,
        )
        try:
            with trio.CancelScope(shield=True):
                await self._write(called)
        except Exception as error:
            raise as_refusal(error) from None

    async def _write(self, *calls: ToolCalled) -> None:
        """A call that may have changed something keeps its slot until its row is written, however late."""
        calls = (*self._owed.take(), *calls)
        try:
            await self._log.append(calls)
        except StorageError:
            for call in calls:
                if call.slot is not None:
                    self._owed.add(call)
            raise
        self._slots.difference_update(call.slot for call in calls)
