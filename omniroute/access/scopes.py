"""The names of what a key can be granted."""

from collections.abc import Iterable
from typing import Literal

Rank = Literal["read", "write", "admin"]
RANKS: tuple[Rank, ...] = ("read", "write", "admin")

COMPLETIONS = "execute:completions"
CONNECT = "mcp:connect"
MANAGEMENT = ("manage", "admin")
ROUTE_SCOPES = (*MANAGEMENT, CONNECT, "self:usage")
"""These open routes, not tools, and no wildcard grants them. Every key may read its own usage with `read:usage`, so
`self:usage` is accepted and adds nothing."""

_READ_ONLY = ("catalog", "health", "local-corpus", "models", "proxies", "quota", "radar", "tools", "usage")
_READ_WRITE = ("cache", "combos", "compression", "gamification", "memory", "notion", "obsidian", "plugins", "skills")
TOOL_SCOPES = (
    *(f"read:{subject}" for subject in (*_READ_ONLY, *_READ_WRITE)),
    *(f"write:{subject}" for subject in (*_READ_WRITE, "budget", "resilience")),
    *(f"execute:{subject}" for subject in ("completions", "search", "skills")),
    "pricing:write",
)


def covers(grants: Iterable[str], name: str) -> bool:
    """A grant that ends in `*` covers every name that begins like it."""
    return any(grant == name or (grant.endswith("*") and name.startswith(grant[:-1])) for grant in grants)


def is_known(grant: str) -> bool:
    return grant in ROUTE_SCOPES or any(covers([grant], scope) for scope in TOOL_SCOPES)
