"""`omniroute mcp`."""

from typing import Any
from urllib.parse import urlencode

import click

from omniroute.cli.output import ask_daemon, camel_case, json_option, list_records, report, table

_PATHS = {"streamable-http": "/mcp", "sse": "/api/mcp/sse"}


@click.group()
def mcp() -> None:
    """The MCP server. `omniroute --mcp` always works; the HTTP transports are off until enabled."""


@mcp.command()
@json_option
def status(as_json: bool) -> None:
    """Show which transport is on, who is connected, and the last day's calls."""
    report(ask_daemon("GET", "/api/mcp/status"), as_json, _show_status)


def _show_status(found: dict[str, Any]) -> None:
    activity = found["activity"]
    click.echo(
        f"MCP has {found['toolCount']} tools, and is {'online' if found['online'] else 'waiting for a stdio client'}."
    )
    click.echo(_http_line(found) + f" Sessions: {found['httpTransport']['sessions']}." * found["enabled"])
    if activity["totalCalls24h"]:
        last = f"{activity['lastCallTool']} at {activity['lastCallAt']} UTC"
        click.echo(
            f"Calls in 24 h: {activity['totalCalls24h']}, {activity['successRate']:.0%} successful. Last: {last}."
        )
    relays = [(each["pid"], each["startedAt"], each["toolCount"]) for each in found["stdioClients"]]
    table(("stdio client", "since", "tools"), relays, if_empty="No stdio client is attached.")


def _http_line(found: dict[str, Any]) -> str:
    if found["enabled"] and found["transport"] in _PATHS:
        url = ask_daemon("GET", "/api/status")["url"] + _PATHS[found["transport"]]
        return f"Enabled, on {found['transport']} at {url}."
    state = "Enabled, on stdio only" if found["enabled"] else "HTTP is disabled"
    return f"{state}. For HTTP, run `omniroute mcp enable --transport streamable-http`."


def _switch(changes: dict[str, Any], as_json: bool) -> None:
    stored = ask_daemon("PATCH", "/api/settings", changes)
    found = ask_daemon("GET", "/api/mcp/status")
    report(found, as_json, lambda _: click.echo(_http_line(found)))
    if found["enabled"] and not stored["mcpEnabled"]:
        click.echo("The setting is off, but this daemon runs with --dev, which always serves /mcp.", err=True)


@mcp.command()
@click.option("--transport", type=click.Choice(["stdio", *_PATHS]), help="A switch closes the other's sessions.")
@json_option
def enable(transport: str | None, as_json: bool) -> None:
    """Serve MCP over the network."""
    _switch(camel_case({"mcp_enabled": True, "mcp_transport": transport}), as_json)


@mcp.command()
@json_option
def disable(as_json: bool) -> None:
    """Stop serving MCP over the network, and close its sessions."""
    _switch({"mcpEnabled": False}, as_json)


@mcp.command()
@json_option
def restart(as_json: bool) -> None:
    """End every HTTP session, so that clients begin afresh. Running calls get 10 s to finish."""
    report(ask_daemon("POST", "/api/mcp/restart"), as_json, lambda _: click.echo("Restarted."))


@mcp.command()
@click.option("-n", "--limit", type=click.IntRange(1, 500), default=20, show_default=True)
@click.option("--tool")
@click.option("--key", "api_key_id", metavar="ID")
@click.option("--ok/--failed", "success", default=None)
@json_option
def audit(as_json: bool, success: bool | None, **filters: Any) -> None:
    """List the latest tool calls."""
    query = urlencode(camel_case({**filters, "success": None if success is None else int(success)}), errors="replace")
    columns = {"at (UTC)": "createdAt", "tool": "toolName", "key": "apiKeyId", "ms": "durationMs", "error": "errorCode"}
    list_records(ask_daemon("GET", f"/api/mcp/audit?{query}")["entries"], columns, "No such calls.", as_json)
