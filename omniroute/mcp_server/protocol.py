"""Answers JSON-RPC messages for every transport. The SDK validates them and negotiates versions."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import anyio
import mcp_types as types
import msgspec
import trio
from attrs import Factory, define
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp.server.runner import modern_error_data, serve_one
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp.shared.transport_context import TransportContext
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from pydantic import ValidationError

from omniroute import __version__
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.base.keeper import without
from omniroute.tools.declaration import Tool
from omniroute.tools.profile import Profile
from omniroute.tools.toolbox import Client, Progress, Toolbox

MAX_BATCH = 100
Message = dict[str, Any]
Notify = Callable[[Message], Awaitable[None]]

_ANY = msgspec.json.Decoder()
_TRANSPORT = TransportContext(kind="omniroute", can_send_request=False)


@define
class Conversation:
    """What is remembered of one client between its messages."""

    identify: Callable[[], Caller]
    """Asked at each request, so that a change to the caller's key acts at once."""
    profile: Profile = Profile()
    version: str = LATEST_HANDSHAKE_VERSION
    running: dict[trio.CancelScope, int | str] = Factory(dict)
    siblings: Callable[[], Iterable["Conversation"]] = tuple
    """The session's other HTTP requests, whose calls a cancellation may mean."""
    cut_because: str | None = None

    def cancel(self, request_id: int | str) -> None:
        for conversation in (self, *self.siblings()):
            for scope, running_id in conversation.running.items():
                if running_id == request_id:
                    scope.cancel()

    def cut(self, reason: str) -> None:
        """Unlike a call that the client cancelled, each of these gets an answer."""
        self.cut_because = reason
        for scope in self.running:
            scope.cancel()


def error_reply(request_id: object, code: int, message: str, data: object = None) -> Message:
    error = {"code": code, "message": message, **({} if data is None else {"data": data})}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def parse(data: bytes) -> Any:
    """Raises `MCPError`."""
    try:
        return jsonio.decode(_ANY, data)
    except Refusal as refusal:
        raise MCPError(code=types.PARSE_ERROR, message=refusal.message) from None


def is_initialize(message: object) -> bool:
    return isinstance(message, dict) and message.get("method") == "initialize"


def wants_progress(message: object) -> bool:
    match message:
        case {"id": _, "method": "tools/call", "params": {"_meta": {"progressToken": int() | str()}}}:
            return True
    return False


def is_sessionless(message: object) -> bool:
    """Whether a request carries its own protocol version, as those of 2026-07-28 and later do."""
    match message:
        case {"method": method, "params": {"_meta": {types.PROTOCOL_VERSION_META_KEY: _}}}:
            return bool(method != "initialize")
    return False


@define
class _Exchange:
    """One request, as the SDK's dispatch context. This server never sends requests to a client."""

    request_id: int | str
    progress_token: object
    _notify: Notify
    transport: TransportContext = _TRANSPORT
    can_send_request: bool = False
    message_metadata: None = None

    @property
    def cancel_requested(self) -> anyio.Event:
        return anyio.Event()  # Cancellation reaches a tool through Trio instead.

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, opts: Any = None) -> Message:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: Any = None) -> None:
        await self._notify({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            params = {"progressToken": self.progress_token, "progress": progress, "message": message}
            await self.notify("notifications/progress", params)


@define
class _Asked:
    """Arguments go round the SDK, since the tool's own check is kinder and names the field.

    So does the result, which the SDK would only copy several times over.
    """

    client: Client
    arguments: object
    result: object = None


class McpServer:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._listings: dict[tuple[str, str], types.Tool] = {}
        self._sdk: Server[_Asked] = Server(
            "omniroute", version=__version__, on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )
        self._sdk.middleware.clear()  # The default is OpenTelemetry tracing; the log is our record.

    def accept(
        self, conversation: Conversation, message: Any, notify: Notify, headers: Mapping[str, str] | None = None
    ) -> Callable[[], Awaitable[Message | list[Message] | None]]:
        """Take a message in, in order of arrival, and return the work of answering it, which may run in parallel.

        The answer is `None` for a notification or a cancelled request.
        """
        if isinstance(message, list) and 0 < len(message) <= MAX_BATCH:
            parts = [self.accept(conversation, each if isinstance(each, dict) else None, notify) for each in message]

            async def answer_batch() -> list[Message] | None:
                return [reply for part in parts if isinstance(reply := await part(), dict)] or None

            return answer_batch
        match message:
            case {"method": _, "id": _}:
                try:
                    request = types.JSONRPCRequest.model_validate(message)
                except ValidationError:
                    return _ready(_invalid(message["id"]))
                conversation.running[scope := trio.CancelScope()] = request.id
                return lambda: self._answer(conversation, request, scope, notify, headers)
            case {"method": "notifications/cancelled", "params": {"requestId": int() | str() as request_id}}:
                conversation.cancel(request_id)
                return _ready(None)
            case {"method": str()} | {"result": _} | {"error": _}:
                return _ready(None)
        return _ready(_invalid(message.get("id") if isinstance(message, dict) else None))

    async def _answer(
        self,
        conversation: Conversation,
        request: types.JSONRPCRequest,
        scope: trio.CancelScope,
        notify: Notify,
        headers: Mapping[str, str] | None,
    ) -> Message | None:
        try:
            with scope:
                result = await self._serve(conversation, request, notify, headers)
                return {"jsonrpc": "2.0", "id": request.id, "result": result}
            reason = conversation.cut_because
            return error_reply(request.id, types.CONNECTION_CLOSED, reason) if reason else None
        except Refusal as refusal:
            return error_reply(request.id, types.CONNECTION_CLOSED, refusal.message)
        except Exception as exception:
            error = modern_error_data(exception)
            return error_reply(request.id, error.code, error.message, error.data)
        finally:
            del conversation.running[scope]

    async def _serve(
        self,
        conversation: Conversation,
        request: types.JSONRPCRequest,
        notify: Notify,
        headers: Mapping[str, str] | None,
    ) -> Message:
        body = {"method": request.method, "params": request.params}
        version = conversation.version
        if headers is not None or is_sessionless(body):
            route = classify_inbound_request(body, headers=headers)
            if isinstance(route, InboundLadderRejection):
                raise MCPError(code=route.code, message=route.message, data=route.data)
            version = route.protocol_version
        params = request.params or {}
        meta = params.get("_meta")
        meta = meta if isinstance(meta, dict) else {}
        exchange = _Exchange(request.id, meta.get("progressToken"), notify)
        progress = Progress(lambda done, message: exchange.progress(done, None, message))
        caller = _narrowed_by(meta, conversation.profile.hold(conversation.identify()))
        asked, checked = _Asked(Client(caller, conversation.profile, progress), params.get("arguments")), request.params
        if request.method == "tools/call":
            checked = without(params, "arguments")
        connection = Connection.from_envelope(version, None, None)
        try:
            result = await serve_one(
                self._sdk, exchange, request.method, checked, connection=connection, lifespan_state=asked
            )
        except (MCPError, ValidationError):
            if request.method == "tools/call":
                await self._toolbox.note_malformed(params.get("name"), asked.arguments, caller)
            raise
        if "structuredContent" in result:
            result["structuredContent"] = asked.result
        if request.method == "initialize":
            conversation.version = result["protocolVersion"]
        return result

    async def _list_tools(self, context: ServerRequestContext[_Asked], _: object) -> types.ListToolsResult:
        client, listed = context.lifespan_context.client, []
        for tool in self._toolbox.listed_for(client):
            key = tool.name, self._toolbox.brevity.description(tool, client.profile)
            listed.append(self._listings.get(key) or _listing(tool, key[1]))
            if tool.name in self._toolbox.tools:  # A skill's tool differs from key to key.
                self._listings[key] = listed[-1]
        return types.ListToolsResult(tools=listed)

    async def _call_tool(
        self, context: ServerRequestContext[_Asked], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        asked = context.lifespan_context
        try:
            output = await self._toolbox.call(
                params.name, {} if asked.arguments is None else asked.arguments, asked.client
            )
        except Refusal as refusal:
            misuse = refusal.code in ("invalid_arguments", "tool_not_found")
            text = f"MCP error {types.INVALID_PARAMS}: " if misuse else "Error: "
            return types.CallToolResult(content=[types.TextContent(text=text + refusal.message)], is_error=True)
        asked.result = output.result
        return types.CallToolResult(content=[types.TextContent(text=output.text)], structured_content={})


def _narrowed_by(meta: Mapping[str, Any], caller: Caller) -> Caller:
    for holder in (meta, meta.get("auth"), meta.get("omniroute")):
        match holder:
            case {"scopes": [_, *_] as scopes}:
                caller = caller.narrowed(scope for scope in scopes if isinstance(scope, str))
    return caller


def _listing(tool: Tool, description: str) -> types.Tool:
    """Hints that equal the protocol's defaults are left out: the list is paid for in every prompt."""
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "reads",
        destructive_hint=None if tool.effect == "reads" else tool.effect in ("changes", "any"),
        open_world_hint=None if tool.effect in ("spends", "any") else False,
    )
    return types.Tool(name=tool.name, description=description, input_schema=tool.input_schema, annotations=hints)


def _invalid(request_id: object) -> Message:
    usable = isinstance(request_id, int | str) and not isinstance(request_id, bool)
    return error_reply(request_id if usable else None, types.INVALID_REQUEST, "Not a valid JSON-RPC request.")


def _ready(reply: Message | None) -> Callable[[], Awaitable[Message | None]]:
    async def answer() -> Message | None:
        return reply

    return answer
