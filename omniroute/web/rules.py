"""What each path demands of its caller. A path that no rule names is not served."""

from functools import lru_cache
from typing import Literal

Demand = Literal["gateway", "transport", "usage", "read", "write", "admin", "page"]
"""A page takes no key: the dashboard has a sign-in of its own."""

# For each prefix, what GET and HEAD need, and what other methods need. The longest matching prefix counts.
RULES: dict[str, tuple[Demand, Demand]] = {
    "/v1": ("gateway", "gateway"),
    "/mcp": ("transport", "transport"),
    "/api/mcp/stream": ("transport", "transport"),
    "/api/mcp/sse": ("transport", "transport"),
    "/api/mcp/attach": ("transport", "transport"),
    "/api/tools": ("transport", "transport"),
    "/api/mcp": ("admin", "admin"),
    "/api/cli/tokens": ("admin", "admin"),
    "/api/keys": ("read", "admin"),
    "/api/providers": ("read", "admin"),
    "/api/provider-nodes": ("read", "admin"),
    "/api/budgets": ("read", "admin"),
    "/api/usage": ("usage", "admin"),
    "/api/replay": ("read", "read"),
    "/api/history": ("read", "admin"),
    "/api/pricing": ("admin", "admin"),
    "/api/radar": ("admin", "admin"),
    "/api/proxies": ("admin", "admin"),
    "/api/settings": ("read", "admin"),
    "/api/shutdown": ("admin", "admin"),
    "/api/log": ("read", "admin"),
    "/api/status": ("read", "admin"),
    "/api/requests": ("usage", "admin"),
    "/api/context": ("read", "write"),
    "/api/combos": ("read", "write"),
    "/api/models": ("read", "admin"),
    "/api/config": ("admin", "admin"),
    "/api/changes": ("read", "admin"),
    "/api/dashboard": ("admin", "admin"),
    "/metrics": ("read", "admin"),
    "/api/guardrails": ("read", "admin"),
    "/api/approvals": ("read", "admin"),
    "/api/plugins": ("read", "admin"),
    "/dashboard": ("page", "page"),
    "/api/skills": ("read", "admin"),
    "/api/agent-skills": ("read", "admin"),
    "/api/gamification": ("read", "admin"),
    "/api/v1/agents": ("admin", "admin"),
}
LOCAL_ONLY = ("/mcp", "/api/mcp", "/api/tools")
SOCKET_PATHS = ("/api/mcp/attach", "/api/log/tail")
_LONGEST = max(prefix.count("/") for prefix in RULES)


@lru_cache(maxsize=64)
def rule_for(path: str) -> str | None:
    parts = path.split("/", _LONGEST + 1)
    prefixes = ("/".join(parts[: length + 1]) for length in range(_LONGEST, 0, -1))
    return next((prefix for prefix in prefixes if prefix in RULES), None)
