"""What each coding client needs in which of its files."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Values = dict[tuple[str, ...], object]
"""By their paths in a file. `None` stands for one that must not be there."""


class Connection(NamedTuple):
    url: str
    key: str
    model: str
    context_tokens: int | None
    server: dict[str, Any]
    """The command, arguments and environment of the stdio MCP server."""


class Plan(NamedTuple):
    files: dict[Path, Values]
    by_hand: str = ""


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _app_folder(name: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support" / name
    return _folder("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME", Path.home() / ".config") / name


def _form(where: str, to: Connection) -> str:
    return f"For the gateway, in {where}:\n  Base URL  {to.url}/v1\n  API key   {to.key}\n  Model     {to.model}"


def _claude_code(to: Connection) -> Plan:
    """Its background tasks and subagents ask for other models by name, so those lead to the combo too."""
    aliases = (f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("OPUS", "SONNET", "HAIKU"))
    environ: dict[str, str | None] = {"ANTHROPIC_BASE_URL": to.url, "ANTHROPIC_AUTH_TOKEN": to.key}
    environ |= dict.fromkeys(("ANTHROPIC_MODEL", *aliases), to.model)
    environ["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(to.context_tokens) if to.context_tokens else None
    settings = _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    state = _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
    return Plan(
        {
            settings: {("env", name): value for name, value in environ.items()},
            state: {("mcpServers", "omniroute"): {"type": "stdio", **to.server}},
        }
    )


def _codex(to: Connection) -> Plan:
    provider = {"name": "OmniRoute", "base_url": f"{to.url}/v1", "http_headers": {"Authorization": f"Bearer {to.key}"}}
    values: Values = {("model",): to.model, ("model_provider",): "omniroute"}
    values[("model_context_window",)] = to.context_tokens
    values |= {("model_providers", "omniroute"): provider, ("mcp_servers", "omniroute"): to.server}
    return Plan({_folder("CODEX_HOME", Path.home() / ".codex") / "config.toml": values})


def _cursor(to: Connection) -> Plan:
    reach = "\nCursor calls models from its own servers, so it needs a public address for the daemon in place of this."
    by_hand = _form("Settings > Models > Override OpenAI Base URL", to) + reach
    return Plan({Path.home() / ".cursor/mcp.json": {("mcpServers", "omniroute"): to.server}}, by_hand)


def _claude_desktop(to: Connection) -> Plan:
    file = _app_folder("Claude") / "claude_desktop_config.json"
    return Plan({file: {("mcpServers", "omniroute"): to.server}}, "This file has no setting for the gateway.")


def _vscode(to: Connection) -> Plan:
    file = _app_folder("Code") / "User/mcp.json"
    by_hand = _form("Chat: Manage Language Models, as an OpenAI-compatible model", to)
    return Plan({file: {("servers", "omniroute"): {"type": "stdio", **to.server}}}, by_hand)


def _cline(to: Connection) -> Plan:
    file = _app_folder("Code") / "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"
    return Plan(
        {file: {("mcpServers", "omniroute"): to.server}}, _form("Settings > API Provider > OpenAI Compatible", to)
    )


PLANS: dict[str, Callable[[Connection], Plan]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "cursor": _cursor,
    "claude-desktop": _claude_desktop,
    "vscode": _vscode,
    "cline": _cline,
}
