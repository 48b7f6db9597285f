"""The one path of every tool call: validate, check scopes, run, append the event."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import msgspec
import trio
from attrs import frozen

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.drain import Drain
from omniroute.base.errors import Refusal, quoted
from omniroute.base.faults import as_refusal
from omniroute.tools.audit import ToolCalled
from omniroute.tools.declaration import Result, Tool
from omniroute.tools.profile import Profile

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


class Toolbox:
    def __init__(
        self, tools: Iterable[Tool], collaborators: Iterable[object], log: EventLog, vault: Vault, drain: Drain
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._collaborators = {type(each): each for each in (*collaborators, self)}
        self._log = log
        self._vault = vault
        self._drain = drain
        supplied = {*self._collaborators, Client, Caller, Profile, Progress}
        if missing := {need for tool in self.tools.values() for need in tool.needs} - supplied:
            raise TypeError(f"no collaborator is given for {missing}")

    def offered_to(self, client: Client) -> list[Tool]:
        return [tool for tool in self.tools.values() if not client.caller.missing(tool.scopes)]

    async def call(self, name: str, arguments: Mapping[str, Any], client: Client) -> Output:
        """Whatever happens, the call is in the log before its caller hears. Every error is a `Refusal`."""
        began_at = trio.current_time()
        tool = self.tools.get(name)
        summary, error_code = None, "cancelled"
        with self._drain.admit():
            try:
                if tool is None:
                    raise Refusal(404, "tool_not_found", f"Tool {quoted(name)} not found")
                result = await self._run(tool, arguments, client)
                text = jsonio.encode(result)
                facts = tool.audit_facts(result) if tool.audit_facts else {}
                summary, error_code = jsonio.encode({**facts, "bytes": len(text)}).decode(), ""
                return Output(result, text.decode())
            except Exception as error:
                refusal = as_refusal(error)
                error_code = refusal.code
                if missing := refusal.details.get("missingScopes"):
                    summary = jsonio.encode({"missingScopes": missing}).decode()
                raise refusal from None
            finally:
                called = ToolCalled(
                    tool.name if tool else UNKNOWN_TOOL,
                    client.caller.id,
                    self._vault.keyed_hash(_canonical_json(arguments)),
                    summary,
                    round((trio.current_time() - began_at) * 1000),
                    error_code or None,
                )
                await self._record(called)

    async def _run(self, tool: Tool, arguments: Mapping[str, Any], client: Client) -> Result:
        try:
            given = tool.validate(arguments)
        except Refusal as refusal:
            message = f"Input validation error: {tool.name}: {refusal.message}"
            raise Refusal(400, "invalid_arguments", message, field=refusal.field) from None
        if missing := client.caller.missing(tool.scopes):
            message = f"Insufficient MCP scopes for {tool.name}. Missing: {', '.join(missing)}."
            raise Refusal(403, "scope_denied:missing_scopes", message, details={"missingScopes": missing})
        own: dict[type, object] = {
            Client: client,
            Caller: client.caller,
            Profile: client.profile,
            Progress: client.progress,
        }
        return await tool.run(
            *[own[need] if need in own else self._collaborators[need] for need in tool.needs], **given
        )

    async def _record(self, called: ToolCalled) -> None:
        try:
            with trio.CancelScope(shield=True):
                await self._log.append([called])
        except Exception as error:
            raise as_refusal(error) from None
