"""MCP over HTTP: Streamable HTTP, with or without sessions, and the SSE transport of 2024-11-05."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import mcp_types as types
import trio
from attrs import Factory, frozen
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, SUPPORTED_PROTOCOL_VERSIONS
from quart import Blueprint, Response, request

from omniroute.access.settings import Transport
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.base.presence import Presence
from omniroute.mcp_server.duplex import serve_duplex
from omniroute.mcp_server.protocol import (
    Conversation,
    McpServer,
    Message,
    error_reply,
    is_initialize,
    is_sessionless,
    parse,
    wants_progress,
)
from omniroute.mcp_server.sessions import Session
from omniroute.mcp_server.switchboard import Line, Switchboard
from omniroute.tools.profile import Profile
from omniroute.web.event_stream import Emit, event_stream
from omniroute.web.guard import Guard
from omniroute.web.rest import caller, json, raw_body, visit

SESSION_HEADER = "mcp-session-id"
RECHECK_EVERY_S = 60
INBOX_MESSAGES = 16
_PATHS: dict[str, Transport] = {"/mcp": "streamable-http", "/api/mcp/stream": "streamable-http", "/api/mcp/sse": "sse"}
_QUERY_VARIABLES = {name: f"MCP_TOOL_{name.upper()}" for name in ("profile", "allow", "deny", "scopes", "max")}


@frozen
class Transports:
    _guard: Guard
    _server: McpServer
    _board: Switchboard
    _presence: Presence
    _environ: Mapping[str, str]
    _inboxes: dict[str, tuple[Line, trio.MemorySendChannel[bytes]]] = Factory(dict)

    def routes(self) -> Blueprint:
        api = Blueprint("transports", __name__)
        for path, transport in _PATHS.items():
            view = partial(self._serve, transport)
            api.add_url_rule(path, path.replace("/", "_"), view, methods=["GET", "POST", "DELETE"])
        return api

    async def _serve(self, transport: Transport) -> Response:
        self._board.require(transport)
        self._presence.served_gateway = True
        try:
            if request.method == "POST":
                data = await raw_body()
                if transport == "sse" and "sessionId" in request.args:
                    return await self._deliver(request.args["sessionId"], data)
                return await self._post(transport, parse(data))
            if request.method == "DELETE":
                session = await self._session(transport)
                with trio.CancelScope(shield=True):
                    await self._board.sessions.end(session)
                    await self._board.close(self._board.lines_of(session.id))
                return Response(b"")
            if request.method == "GET" and SESSION_HEADER in request.headers:
                return self._listen(self._line(transport, await self._session(transport)))
            if request.method == "GET" and transport == "sse":
                return self._open_legacy()
            return json(_fault("Without a session, only POST is served."), 405, allow="POST")
        except MCPError as error:
            return json(error_reply(None, error.code, error.message), 400)
        except Refusal as refusal:
            wait = {} if refusal.retry_after_s is None else {"retry-after": str(refusal.retry_after_s)}
            return json(_fault(refusal.message), refusal.status, **wait)

    async def _post(self, transport: Transport, message: Any) -> Response:
        version = request.headers.get("mcp-protocol-version", HANDSHAKE_PROTOCOL_VERSIONS[0])
        opening = is_initialize(message)
        sessionless = not opening and (is_sessionless(message) or version not in HANDSHAKE_PROTOCOL_VERSIONS)
        if sessionless and version not in SUPPORTED_PROTOCOL_VERSIONS and not is_sessionless(message):
            supported = {"supported": SUPPORTED_PROTOCOL_VERSIONS, "requested": version[:50]}
            return json(
                error_reply(None, types.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", supported), 400
            )
        if sessionless and isinstance(message, list):
            raise MCPError(code=types.INVALID_REQUEST, message="This protocol version has no batches.")
        line = self._line(transport, None if opening or sessionless else await self._session(transport))
        headers = {name.lower(): value for name, value in request.headers.items()} if sessionless else None
        if wants_progress(message) and not opening and "text/event-stream" in request.headers.get("accept", ""):
            return event_stream(self._board.connect(line), partial(self._answer_on_stream, line, message, headers))
        with self._board.connect(line):
            reply = await self._server.accept(line.conversation, message, _unheard, headers)()
        if not isinstance(reply, dict):
            return json(reply) if reply else Response(b"", 202)
        if "error" in reply:
            code = reply["error"]["code"]
            has_status = sessionless or code == types.INVALID_REQUEST  # In a session, 404 would mean that it has ended.
            return json(reply, ERROR_CODE_HTTP_STATUS.get(code, 200) if has_status else 200)
        if not opening:
            return json(reply)
        session = await self._board.sessions.open(line.caller_id, transport, line.conversation.version)
        return json(reply, 200, **{SESSION_HEADER: session.id})

    async def _answer_on_stream(self, line: Line, message: Any, headers: Mapping[str, str] | None, emit: Emit) -> None:
        async def send(outgoing: object) -> None:
            await emit(b"message", jsonio.encode(outgoing))

        if (reply := await self._server.accept(line.conversation, message, send, headers)()) is not None:
            await send(reply)

    async def _session(self, transport: Transport) -> Session:
        session_id = request.headers.get(SESSION_HEADER)
        if not session_id:
            raise Refusal(400, "no_session", "The Mcp-Session-Id header is missing. Begin with initialize.")
        session = await self._board.sessions.resume(session_id, caller().id)
        if session is None or session.transport != transport:
            raise _unknown_session()
        return session

    def _line(self, transport: Transport, session: Session | None) -> Line:
        self._board.check_room(caller())
        chosen = {variable: request.args[name] for name, variable in _QUERY_VARIABLES.items() if name in request.args}
        profile = Profile.from_environment({**self._environ, **chosen})
        conversation = Conversation(partial(self._guard.admit, visit()), profile)
        if session is None:
            return Line(transport, caller().id, conversation)
        conversation.version = session.version
        conversation.siblings = lambda: [line.conversation for line in self._board.lines_of(session.id)]
        return Line(transport, session.caller_id, conversation, session.id)

    def _listen(self, line: Line) -> Response:
        """The server has nothing to say unasked. The open stream keeps its session in use."""

        async def wait(emit: Emit) -> None:
            assert line.session_id is not None
            while await self._board.sessions.resume(line.session_id, line.caller_id) and await _stays_open(line):
                pass

        return event_stream(self._board.connect(line), wait)

    def _open_legacy(self) -> Response:
        """Replies travel on this stream, so such a session cannot outlive it and is not logged."""
        line, session_id = self._line("sse", None), secrets.token_hex(16)
        line.facts = {"legacy_sse": True}
        inbox, messages = trio.open_memory_channel[bytes](INBOX_MESSAGES)

        @contextmanager
        def registered() -> Iterator[None]:
            with self._board.connect(line), messages:
                self._inboxes[session_id] = line, inbox
                try:
                    yield
                finally:
                    del self._inboxes[session_id]

        async def converse(emit: Emit) -> None:
            await emit(b"endpoint", f"/api/mcp/sse?sessionId={session_id}".encode())
            async with trio.open_nursery() as nursery:
                send = partial(emit, b"message")
                nursery.start_soon(serve_duplex, self._server, line.conversation, partial(anext, messages, None), send)
                while await _stays_open(line):
                    pass
                inbox.close()

        return event_stream(registered(), converse)

    async def _deliver(self, session_id: str, data: bytes) -> Response:
        line, inbox = self._inboxes.get(session_id, (None, None))
        if line and inbox and line.caller_id == caller().id:
            with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
                await inbox.send(data)
                return Response(b"", 202)
        raise _unknown_session()


async def _stays_open(line: Line) -> bool:
    """Waits a while. False once the line is closed or its key no longer opens it."""
    with trio.move_on_after(RECHECK_EVERY_S):
        await line.closed.wait()
    with suppress(Refusal):
        line.conversation.identify()
        return not line.closed.is_set()
    return False


async def _unheard(message: Message) -> None:
    pass


def _fault(message: str) -> Message:
    return error_reply(None, types.CONNECTION_CLOSED, message)


def _unknown_session() -> Refusal:
    return Refusal(404, "unknown_session", "This session has ended or never existed. Send initialize again.")
