"""Managing the MCP server: its status, tools, audit trail and restart, and calls from the command line."""

from quart import Blueprint, Response, request

from omniroute.base.clock import iso
from omniroute.mcp_server.status import McpStatus
from omniroute.mcp_server.switchboard import Switchboard
from omniroute.tools.audit import AuditBook
from omniroute.tools.toolbox import Client, Toolbox
from omniroute.web.rest import body, caller, json, page, paging, visit

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def routes(board: Switchboard, status: McpStatus, toolbox: Toolbox, audit: AuditBook) -> Blueprint:
    api = Blueprint("mcp", __name__, url_prefix="/api")

    @api.get("/mcp/status")
    async def get_status() -> Response:
        return json(await status.report())

    @api.get("/mcp/sessions")
    async def list_sessions() -> Response:
        shown = [
            {"apiKeyId": it.caller_id, "transport": it.transport, "version": it.version, "seenAt": iso(it.seen_ms)}
            for it in page(sorted(board.sessions.live(), key=lambda it: -it.seen_ms))
        ]
        return json({"sessions": shown})

    @api.get("/mcp/tools")
    async def list_tools() -> Response:
        tools = [
            {
                "name": tool.name,
                "description": tool.description,
                "scopes": tool.scopes,
                "phase": tool.phase,
                "auditLevel": tool.audit_level,
                "sourceEndpoints": [f"/api/tools/{tool.name}"],
            }
            for tool in toolbox.tools.values()
        ]
        return json({"total": len(tools), "mappedTotal": len(tools), "tools": tools})

    @api.get("/mcp/audit")
    async def list_audit() -> Response:
        offset, limit = paging(default=50, most=500)
        tool, key, success = (request.args.get(name) or None for name in ("tool", "apiKeyId", "success"))
        tool = tool and toolbox.full_name(tool)
        return json(await audit.entries(limit=limit, offset=offset, tool=tool, key=key, ok=_TRUTH.get(success or "")))

    @api.get("/mcp/audit/stats")
    async def audit_stats() -> Response:
        return json(await audit.stats())

    @api.post("/mcp/restart")
    async def restart() -> Response:
        await board.restart(caller())
        state = {"enabled": board.enabled, "transport": board.transport, "httpTransport": status.http()}
        return json({"status": "restarted", **state})

    @api.post("/tools/<path:name>")
    async def call_tool(name: str) -> Response:
        if not visit().local:
            board.require("stdio")
        return json((await toolbox.call(toolbox.full_name(name), await body(object), Client(caller()))).result)

    return api
