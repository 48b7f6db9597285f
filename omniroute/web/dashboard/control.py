"""Pages on who may do what, and what they did: the MCP server, keys, and the history of changes."""

from typing import get_args
from urllib.parse import urlencode

from quart import request

from omniroute.access.scopes import COMPLETIONS, ROUTE_SCOPES, TOOL_SCOPES
from omniroute.access.settings import Transport
from omniroute.base.errors import invalid, quoted
from omniroute.context.outside import present
from omniroute.web.dashboard.api import api
from omniroute.web.dashboard.forms import Form
from omniroute.web.dashboard.pages import Done, Facts, page

AUDIT_ROWS = 25


async def switch_mcp(form: Form) -> Done:
    await api(
        "PATCH", "/settings", form.changes(mcpEnabled=form.flag("mcpEnabled"), mcpTransport=form.text("mcpTransport"))
    )
    return Done("The switches are saved.")


async def restart_mcp(form: Form) -> Done:
    await api("POST", "/mcp/restart")
    return Done("MCP is restarted. Clients over HTTP must initialize again.")


@page("/mcp", switch_mcp, restart_mcp)
async def mcp() -> Facts:
    filters = present({name: request.args.get(name, "").strip() or None for name in ("tool", "apiKeyId", "success")})
    audit = await api("GET", "/mcp/audit", limit=AUDIT_ROWS, offset=request.args.get("offset"), **filters)
    next_offset = audit["offset"] + AUDIT_ROWS
    return {
        "status": await api("GET", "/mcp/status"),
        "transports": get_args(Transport),
        "sessions": (await api("GET", "/mcp/sessions", limit=20))["sessions"],
        "tools": (await api("GET", "/mcp/tools"))["tools"],
        "key_names": {"owner": "owner"} | {each["id"]: each["name"] for each in (await api("GET", "/keys"))["keys"]},
        "origin": request.host_url.rstrip("/"),
        "audit": audit,
        "filters": filters,
        "older": next_offset < audit["total"] and urlencode(filters | {"offset": next_offset}),
    }


async def create_key(form: Form) -> Done:
    fields = {
        "name": form.required("name"),
        "scopes": form.lines("scopes"),
        "allowedCombos": form.lines("allowedCombos"),
        "dailyUsageLimitUsd": form.number("dailyUsageLimitUsd"),
        "expiresAt": (day := form.text("expiresAt")) and f"{day}T23:59:59Z",
    }
    if fields["dailyUsageLimitUsd"] == 0:
        raise invalid("dailyUsageLimitUsd", "must be more than 0, or empty for no limit")
    combos = [each["name"] for each in (await api("GET", "/combos"))["combos"]]
    if unknown := [name for name in form.lines("allowedCombos") if name not in combos and not name.endswith("*")]:
        raise invalid("allowedCombos", f"no combo is named {quoted(unknown[0])}")
    made = await api("POST", "/keys", fields)
    return Done(f"Copy the key {made['name']} now. It is not shown again.", secret=made["key"])


async def switch_key(form: Form) -> Done:
    changed = await api("PATCH", f"/keys/{form.subject}", {"isActive": form.flag("on")})
    return Done(f"{changed['name']} is {'on' if changed['isActive'] else 'off'}.")


async def revoke_key(form: Form) -> Done:
    return Done((await api("DELETE", f"/keys/{form.subject}"))["message"])


@page("/keys", create_key, switch_key, revoke_key)
async def keys() -> Facts:
    spent = {row["key"]: row["cost"] for row in (await api("GET", "/usage", since="30d", by="key"))["rows"]}
    scopes = {"default_scope": COMPLETIONS, "scopes": (*TOOL_SCOPES, *ROUTE_SCOPES)}
    return {"keys": (await api("GET", "/keys"))["keys"], "spent": spent, **scopes}


async def undo(form: Form) -> Done:
    return Done((await api("POST", f"/changes/{form.subject}/undo"))["message"])


@page("/changes", undo)
async def changes() -> Facts:
    found: Facts = await api("GET", "/changes", limit=30, before=request.args.get("before", type=int))
    return found


PAGES = (mcp, keys, changes)
