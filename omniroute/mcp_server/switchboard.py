"""Which transports are on, who is connected through them, and how their connections are ended."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import trio
from attrs import Factory, define

from omniroute.access.callers import Caller
from omniroute.access.settings import Settings, Transport
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal
from omniroute.mcp_server.protocol import Conversation
from omniroute.mcp_server.sessions import Sessions

FINISH_WITHIN_S = 10
"""How long running calls may go on after their session was closed."""
CUT_WITHIN_S = 2
MAX_LINES_PER_KEY = 2000


@define(eq=False)
class Line:
    """One open request, stream or attachment."""

    transport: Transport
    caller_id: str
    conversation: Conversation
    session_id: str | None = None
    facts: Mapping[str, Any] = Factory(dict)
    closed: trio.Event = Factory(trio.Event)


class Switchboard:
    def __init__(self, settings: Settings, sessions: Sessions, clock: Clock, *, dev: bool) -> None:
        self.sessions = sessions
        self.first_used_ms: int | None = None
        """When a client first came over HTTP, since the last start or switch."""
        self._settings = settings
        self._clock = clock
        self._dev = dev
        self._lines: dict[str | None, dict[Line, None]] = {}
        self._lines_by_key = Counter[str]()
        settings.after_change.append(self.follow_settings)

    @property
    def enabled(self) -> bool:
        return self._dev or self._settings.state.mcp_enabled

    @property
    def transport(self) -> Transport:
        return (self.served or [self._settings.state.mcp_transport])[0]

    @property
    def served(self) -> list[Transport]:
        """The HTTP transports that are on."""
        values = self._settings.state
        chosen = [values.mcp_transport] if values.mcp_enabled and values.mcp_transport != "stdio" else []
        return [*chosen, "streamable-http"] if self._dev else [*chosen]

    def require(self, transport: Transport) -> None:
        cure = f"Run `omniroute mcp enable --transport {transport}`."
        if not self.enabled:
            raise Refusal(503, "mcp_disabled", f"MCP over the network is off (mcpEnabled). {cure}")
        if transport != "stdio" and transport not in self.served:
            raise Refusal(400, "wrong_transport", f"mcpTransport is {self.transport}, not {transport}. {cure}")

    def check_room(self, caller: Caller) -> None:
        if self._lines_by_key[caller.id] >= MAX_LINES_PER_KEY:
            message = f"This key has {MAX_LINES_PER_KEY} MCP requests and streams open already."
            raise Refusal(503, "overloaded", message, retry_after_s=1)

    @contextmanager
    def connect(self, line: Line) -> Iterator[Line]:
        if line.transport != "stdio" and self.first_used_ms is None:
            self.first_used_ms = self._clock()
        self._lines.setdefault(line.session_id, {})[line] = None
        self._lines_by_key[line.caller_id] += 1
        try:
            yield line
        finally:
            self._lines_by_key[line.caller_id] -= 1
            if not self._lines_by_key[line.caller_id]:
                del self._lines_by_key[line.caller_id]
            del self._lines[line.session_id][line]
            if not self._lines[line.session_id]:
                del self._lines[line.session_id]

    def lines(self, wanted: Callable[[Line], bool]) -> list[Line]:
        return [line for group in self._lines.values() for line in group if wanted(line)]

    def lines_of(self, session_id: str) -> list[Line]:
        return list(self._lines.get(session_id, ()))

    async def restart(self, caller: Caller) -> None:
        """The event comes first, so no crash can bring a session back."""
        if not self.enabled:
            raise Refusal(409, "mcp_disabled", "MCP is disabled, so there is nothing to restart.")
        if not self.served:
            raise Refusal(501, "stdio", "mcpTransport is stdio. Each client restarts its own `omniroute --mcp`.")
        with trio.CancelScope(shield=True):
            await self.sessions.restart(caller.id)
            self.first_used_ms = None
            await self.close(self.lines(lambda line: line.transport != "stdio"))

    async def follow_settings(self) -> None:
        """Also run at each start, in case a crash came between a change of settings and this."""
        await self.sessions.end_all_but(self.served)
        if not self.served:
            self.first_used_ms = None
        await self.close(self.lines(lambda line: line.transport not in ("stdio", *self.served)))

    async def close(self, lines: list[Line]) -> None:
        for line in lines:
            line.closed.set()
        await _until_idle(lines, FINISH_WITHIN_S)
        for line in lines:
            line.conversation.cut("The MCP session was closed before this call had finished.")
        await _until_idle(lines, CUT_WITHIN_S)


async def _until_idle(lines: list[Line], within_s: float) -> None:
    with trio.move_on_after(within_s):
        while any(line.conversation.running for line in lines):
            await trio.sleep(0.01)
