"""The two WebSockets: a stdio relay's attachment, and `log tail`.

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

from eventlog import EventLog, Record
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import iso
from omniroute.base.errors import Refusal
from omniroute.base.faults import as_refusal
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
            position = max(0, end - hello.last)
            while hello.follow or position < end:
                page = await self._log.follow(position)
                identify()
                await _send(
                    {"events": [self._describe(record) for record in page if hello.follow or record.position <= end]}
                )
                position = page[-1].position
            await _send({"events": None})
        except Exception as error:
            await _send({"error": as_refusal(error).message})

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
        return {"position": record.position, "at": iso(record.at_ms), "type": kind, "data": record.event}


async def _send(message: object) -> None:
    await websocket.send(jsonio.encode(message))


async def _receive() -> bytes:
    message: bytes | str = await websocket.receive()
    return message.encode() if isinstance(message, str) else message
