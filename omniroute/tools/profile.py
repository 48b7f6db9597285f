"""What one client's environment asks for. It can narrow what the caller may do, never widen it."""

from collections.abc import Collection, Mapping

from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.access.scopes import covers, is_known
from omniroute.base.errors import invalid, quoted
from omniroute.tools.declaration import PREFIX, Tool

SEARCH = "omniroute_tool_search"
CORE = (
    SEARCH,
    "omniroute_get_health",
    "omniroute_route_request",
    "omniroute_explain_route",
    "omniroute_cost_report",
    "omniroute_list_combos",
    "omniroute_switch_combo",
    "omniroute_ccr_retrieve",
)


@frozen
class Profile:
    upstream_timeout_s: float = 60
    read_timeout_s: float = 10
    enforced_scopes: tuple[str, ...] | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    shown_scopes: tuple[str, ...] = ()
    max_tools: int | None = None
    core: bool = False
    terse: bool = True
    """Whether descriptions may be compressed."""

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Profile":
        name = environ.get("MCP_TOOL_PROFILE", "").strip().lower()
        if name not in ("", "full", "core"):
            raise invalid("MCP_TOOL_PROFILE", "must be core or full")
        enforced = environ.get("OMNIROUTE_MCP_ENFORCE_SCOPES", "").strip().lower() in ("true", "1", "yes", "on")
        return cls(
            (_positive(environ, "OMNIROUTE_MCP_UPSTREAM_TIMEOUT_MS") or 60_000) / 1000,
            (_positive(environ, "OMNIROUTE_MCP_FETCH_TIMEOUT_MS") or 10_000) / 1000,
            _names(environ, "OMNIROUTE_MCP_SCOPES") if enforced else None,
            _names(environ, "MCP_TOOL_ALLOW"),
            _names(environ, "MCP_TOOL_DENY"),
            _names(environ, "MCP_TOOL_SCOPES"),
            _positive(environ, "MCP_TOOL_MAX"),
            core=name == "core",
            terse=allows_terse_descriptions(environ),
        )

    def hold(self, caller: Caller) -> Caller:
        """With no scopes named, a key keeps its own, and a keyless client has none."""
        if self.enforced_scopes is None or not (self.enforced_scopes or caller.is_owner):
            return caller
        return caller.narrowed(self.enforced_scopes)

    def offers(self, extra: Tool) -> bool:
        """Whether a tool that exists only in the core profile is there."""
        return self.core and not _matches(self.deny, extra)

    def hides(self, tool: Tool) -> bool:
        if self.deny and _matches(self.deny, tool):
            return True
        if self.core and tool.name == SEARCH:
            return False
        if self.allow and not _matches(self.allow, tool):
            return True
        return bool(self.shown_scopes) and not all(covers(self.shown_scopes, scope) for scope in tool.scopes)

    def warnings(self, tools: Collection[Tool]) -> list[str]:
        """A misspelt name would otherwise leave a tool open, or shut, with no sign."""
        scopes = (("MCP_TOOL_SCOPES", self.shown_scopes), ("OMNIROUTE_MCP_SCOPES", self.enforced_scopes or ()))
        return [
            f"{variable} names {quoted(scope)}, which is no scope."
            for variable, each in scopes
            for scope in each
            if not is_known(scope)
        ] + [
            f"{variable} names {quoted(pattern)}, which is no tool."
            for variable, patterns in (("MCP_TOOL_ALLOW", self.allow), ("MCP_TOOL_DENY", self.deny))
            for pattern in patterns
            if not pattern.startswith("skill_") and not any(_matches((pattern,), tool) for tool in tools)
        ]


def allows_terse_descriptions(environ: Mapping[str, str]) -> bool:
    names = ("OMNIROUTE_MCP_COMPRESS_DESCRIPTIONS", "OMNIROUTE_MCP_DESCRIPTION_COMPRESSION")
    return not any(environ.get(name, "").strip().lower() in ("false", "0", "no", "off") for name in names)


def _matches(patterns: tuple[str, ...], tool: Tool) -> bool:
    return covers(patterns, tool.name) or covers(patterns, tool.name.removeprefix(PREFIX))


def _names(environ: Mapping[str, str], name: str) -> tuple[str, ...]:
    return tuple(environ.get(name, "").replace(",", " ").split())


def _positive(environ: Mapping[str, str], name: str) -> int | None:
    value = environ.get(name, "").strip()
    if value and not (value.isascii() and value.isdigit() and len(value) < 10 and int(value) > 0):
        raise invalid(name, "must be a whole number above 0")
    return int(value) if value else None
