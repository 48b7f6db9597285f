"""The two WebSockets: a stdio relay's attachment, and `log tail` or `log export`.

Each opens alike: the daemon introduces itself, the client sends a `Hello`, and the daemon accepts or refuses.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, cast

import msgspec
import trio
from attrs import evolve, frozen
from msgspec import Meta, Struct
from quart import Blueprint, websocket

from eventlog import DamagedEvent, EventLog, Record, spelled_out
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal
from omniroute.base.faults import as_refusal
from omniroute.base.turns import in_turns
from omniroute.mcp_server.duplex import serve_duplex
from omniroute.mcp_server.protocol import Conversation, McpServer
from omniroute.mcp_server.switchboard import Line, Switchboard
from omniroute.tools.profile import Profile
from omniroute.tools.toolbox import Client, Toolbox, omniroute_call_tool
from omniroute.web.front import Introducer
from omniroute.web.guard import Guard, Visit

HELLO_WITHIN_S = 10


class Hello(Struct):
    credential: str = ""
    environment: dict[str, str] = {}
    pid: int | None = None
    started_ms: Annotated[int, Meta(ge=0, le=2**45)] = 0
    version: Annotated[str, Meta(max_length=50)] = ""
    last: Annotated[int, Meta(ge=0, le=2**62)] = 20
    since_ms: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    """In place of `last`."""
    follow: bool = False


_HELLO = msgspec.json.Decoder(Hello)


@frozen
class Sockets:
    _guard: Guard
    _introducer: Introducer
    _server: McpServer
    _toolbox: Toolbox
    _board: Switchboard
    _log: EventLog

    def routes(self) -> Blueprint:
        api = Blueprint("sockets", __name__, url_prefix="/api")
        api.add_websocket("/mcp/attach", "attach", self._attach)
        api.add_websocket("/log/tail", "tail", self._tail)
        return api

    async def _attach(self) -> None:
        try:
            hello, identify = await self._greet()
            profile = Profile.from_environment(hello.environment)
            caller = profile.hold(identify())
            self._board.check_room(caller)
            facts = {
                "scopesEnforced": bool(caller.ceilings) or not caller.is_owner,
                "allowedScopes": profile.enforced_scopes or (() if caller.is_owner else caller.scopes),
                "toolCount": len(self._toolbox.listed_for(Client(caller, profile))),
            }
            relay = {"pid": hello.pid, "startedMs": hello.started_ms, "version": hello.version}
            line = Line("stdio", caller.id, Conversation(identify, profile), facts=relay | facts)
            with self._board.connect(line):
                await _send(
                    {
                        "heartbeat": facts,
                        "warnings": profile.warnings([*self._toolbox.tools.values(), omniroute_call_tool]),
                    }
                )
                await serve_duplex(self._server, line.conversation, _receive, websocket.send)
        except Refusal as refusal:
            await _send({"error": refusal.message})

    async def _tail(self) -> None:
        try:
            hello, identify = await self._greet()
            await _send({})
            end = self._log.position
            position = await self._start_of(hello, end)
            while hello.follow or position < end:
                page, position = await self._page_after(position, end)
                identify()
                await _send(page)
            await _send({"events": None})
        except Exception as error:
            await _send({"error": as_refusal(error).message})

    async def _start_of(self, hello: Hello, end: int) -> int:
        if hello.since_ms is not None:
            return await self._log.position_at(hello.since_ms - 1) if hello.since_ms else 0
        # Expired events leave gaps, so the last so many must be counted.
        sql = "SELECT position FROM events WHERE position <= :end ORDER BY position DESC LIMIT 1 OFFSET :last"
        found = await self._log.query(sql, {"end": end, "last": hello.last}) if hello.last < end else []
        return found[0]["position"] if found else 0

    async def _page_after(self, position: int, end: int) -> tuple[dict[str, object], int]:
        """With the position that it reaches. Past `end` it waits for events. A damaged one ends the page."""
        try:
            records = await (self._log.read(after=position, upto=end) if position < end else self._log.follow(position))
        except DamagedEvent as damage:
            records = await self._log.read(after=position, upto=damage.position - 1)
            return {"events": await in_turns(self._describe, records), "damaged": str(damage)}, damage.position
        reached = records[-1].position if records else max(end, position + 1)
        return {"events": await in_turns(self._describe, records)}, reached

    async def _greet(self) -> tuple[Hello, Callable[[], Caller]]:
        scope = cast(Any, websocket.scope)
        await _send(self._introducer.introduce(scope))
        with trio.move_on_after(HELLO_WITHIN_S):
            hello = jsonio.decode(_HELLO, await _receive())
            visit = scope["visit"]
            identify = partial(self._identify, evolve(visit, credential=hello.credential or visit.credential))
            identify()
            return hello, identify
        raise Refusal(408, "no_hello", "The client did not introduce itself in time.")

    def _identify(self, visit: Visit) -> Caller:
        caller = self._guard.admit(visit)
        if visit.demand == "transport" and not visit.local:
            self._board.require("stdio")
        return caller

    def _describe(self, record: Record[Any]) -> dict[str, object]:
        declared = self._log.codec.type_of(type(record.event))
        kind = f"{declared.stream}.{declared.name}"
        return {"position": record.position, "at": iso(record.at_ms), "type": kind, "data": spelled_out(record.event)}


async def _send(message: object) -> None:
    await websocket.send(jsonio.encode(message))


async def _receive() -> bytes:
    message: bytes | str = await websocket.receive()
    return message.encode() if isinstance(message, str) else message
