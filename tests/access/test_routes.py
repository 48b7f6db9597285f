"""Every route against every kind of caller."""

import re

import pytest

from omniroute import daemon as daemon_module
from omniroute.web import v1
from tests.support.daemon import closed_port

MANAGERS = {"owner", "manage", "admin key", "admin token"}
WRITERS = MANAGERS | {"write token"}
READERS = WRITERS | {"read token"}
MCP_CLIENTS = MANAGERS | {"connect", "all tools", "completions"}
GATEWAY_CLIENTS = {"owner", "all tools", "completions"}
REMOTE_MCP_CLIENTS = MANAGERS | {"connect"}

FEED_PATHS = ("pricing/sync", "radar/sync", "radar/import", "proxies/sync", "proxies/import")
GAME_READS = "profile badges leaderboard federation/leaderboard anomalies ledger invites servers servers/x"
GAME_CHANGES = "grant transfer invites redeem servers servers/x/sync"
EXPECTED = {
    **{f"{method} {path}": GATEWAY_CLIENTS for path, method in v1.ROUTES.items()},
    **{
        f"{method} {path}": MCP_CLIENTS
        for path in ("/mcp", "/api/mcp/stream", "/api/mcp/sse")
        for method in ("GET", "POST", "DELETE")
    },
    "GET /api/mcp/attach": MCP_CLIENTS,
    "POST /api/tools/x": MCP_CLIENTS,
    "GET /api/mcp/status": MANAGERS,
    "GET /api/mcp/tools": MANAGERS,
    "GET /api/mcp/audit": MANAGERS,
    "GET /api/mcp/audit/stats": MANAGERS,
    "POST /api/mcp/restart": MANAGERS,
    "GET /api/status": READERS,
    "POST /api/shutdown": MANAGERS,
    "GET /api/settings": READERS,
    "PATCH /api/settings": MANAGERS,
    "PUT /api/settings": MANAGERS,
    "GET /api/requests/x": READERS | {"all tools"},
    "GET /api/log/progress": READERS,
    "GET /api/log/tail": READERS,
    "POST /api/log/compact": MANAGERS,
    "POST /api/log/verify": MANAGERS,
    "POST /api/log/rebuild": MANAGERS,
    "GET /api/keys": READERS,
    "POST /api/keys": MANAGERS,
    "GET /api/keys/x": READERS,
    "PATCH /api/keys/x": MANAGERS,
    "DELETE /api/keys/x": MANAGERS,
    "GET /api/cli/tokens": MANAGERS,
    "POST /api/cli/tokens": MANAGERS,
    "DELETE /api/cli/tokens/x": MANAGERS,
    "GET /api/providers": READERS,
    "POST /api/providers": MANAGERS,
    "DELETE /api/providers/x": MANAGERS,
    "POST /api/providers/x/reset": MANAGERS,
    "GET /api/providers/x": READERS,
    "PATCH /api/providers/x": MANAGERS,
    "PUT /api/providers/x": MANAGERS,
    "GET /api/provider-nodes": READERS,
    "POST /api/provider-nodes": MANAGERS,
    "DELETE /api/provider-nodes/x": MANAGERS,
    "GET /api/usage": READERS | {"all tools"},
    "GET /api/budgets": READERS,
    "DELETE /api/budgets/guards/x": MANAGERS,
    "POST /api/replay": READERS,
    "GET /api/history": READERS,
    **{f"POST /api/{path}": MANAGERS for path in FEED_PATHS},
    "GET /api/models": READERS,
    "PATCH /api/models": MANAGERS,
    "DELETE /api/models/x": MANAGERS,
    **{
        f"GET /api/{path}": READERS
        for path in ("settings/compression", "context/analytics", "context/combos", "context/combos/x")
    },
    **{f"{method} /api/settings/compression": MANAGERS for method in ("PATCH", "PUT")},
    **{f"{method} /api/context/combos/x": WRITERS for method in ("PATCH", "PUT", "DELETE")},
    "POST /api/context/combos": WRITERS,
    **{f"GET /api/settings/{name}": READERS for name in ("sources", "x")},
    **{f"{method} /api/settings/x": MANAGERS for method in ("POST", "PATCH", "PUT", "DELETE")},
    **{f"GET /api/agent-skills{rest}": READERS for rest in ("", "/x", "/x/raw")},
    **{f"{verb} /api/v1/agents/tasks{id}": MANAGERS for verb in ("GET", "POST", "DELETE") for id in ("", "/x")},
    **{f"GET /api/v1/agents/{path}": MANAGERS for path in ("sources", "health", "credentials")},
    "POST /api/v1/agents/credentials": MANAGERS,
    **{f"GET /api/guardrails{rest}": READERS for rest in ("", "/violations")},
    "PATCH /api/guardrails": MANAGERS,
    "POST /api/guardrails/test": MANAGERS,
    "POST /api/dashboard/links": {"owner"},
    "GET /api/requests": READERS | {"all tools"},
    "GET /api/mcp/sessions": MANAGERS,
    "POST /api/context/preview": WRITERS,
    "GET /api/plugins": READERS,
    **{f"{method} /api/config": MANAGERS for method in ("GET", "POST")},
    "GET /api/changes": READERS,
    "POST /api/changes/x/undo": MANAGERS,
    "GET /metrics": READERS,
    "GET /api/approvals": READERS,
    "POST /api/approvals/x": {"owner"},
    "DELETE /api/approvals/x": MANAGERS,
    "POST /api/skills": MANAGERS,
    "DELETE /api/skills/x": MANAGERS,
    **{f"GET /api/gamification/{path}": READERS for path in GAME_READS.split()},
    **{f"POST /api/gamification/{path}": MANAGERS for path in GAME_CHANGES.split()},
    **{f"DELETE /api/gamification/{path}/x": MANAGERS for path in ("invites", "servers")},
    "GET /api/combos": READERS,
    "POST /api/combos": WRITERS,
    "GET /api/combos/x": READERS,
    "PATCH /api/combos/x": WRITERS,
    "PUT /api/combos/x": WRITERS,
    "DELETE /api/combos/x": WRITERS,
}


async def credentials(daemon):
    revoked = await daemon.api("POST", "/keys", {"name": "gone", "scopes": ["*", "manage"]})
    await daemon.api("DELETE", "/keys/gone")
    tokens = {
        f"{rank} token": (await daemon.api("POST", "/cli/tokens", {"name": rank, "scope": rank}))["token"]
        for rank in ("read", "write", "admin")
    }
    scopes = {"manage": "manage", "admin key": "admin", "connect": "mcp:connect", "all tools": "*"}
    keys = {kind: await daemon.key(scope) for kind, scope in (scopes | {"completions": "execute:completions"}).items()}
    return {"nobody": None, "wrong": "sk-wrong", "revoked": revoked["key"], "owner": daemon.token, **keys, **tokens}


@pytest.mark.parametrize("remote", [{}, {"host": "gateway.example"}, {"x-forwarded-for": "127.0.0.1"}])
async def test_every_route_admits_exactly_those_it_should(daemon, monkeypatch, remote):
    apps, build_app = [], daemon_module.build_app
    monkeypatch.setattr(daemon_module, "build_app", lambda routes: apps.append(build_app(routes)) or apps[0])
    await daemon.restart()
    served = {
        f"{method} {re.sub('<.*?>', 'x', rule.rule)}"
        for rule in apps[0].url_map.iter_rules()
        for method in rule.methods - {"HEAD"}
    }
    served -= {route for route in served if " /dashboard" in route}  # They take no key: see tests/dashboard.
    assert served == {route for route in EXPECTED if " /v1" not in route}

    nowhere = f"http://127.0.0.1:{closed_port()}"
    await daemon.api("PATCH", "/settings", dict.fromkeys(("priceSource", "radarUrl", "proxyFeedUrl"), nowhere))
    callers = await credentials(daemon)
    monkeypatch.setattr(apps[0], "view_functions", apps[0].view_functions | {"system.shutdown": lambda: "spared"})
    for route, allowed in EXPECTED.items():
        local_only = bool(remote) and route.split()[1].startswith(("/mcp", "/api/mcp", "/api/tools"))
        for kind, key in callers.items():
            response = await daemon.client(key, **remote).request(*route.split())
            if local_only and kind not in REMOTE_MCP_CLIENTS:
                assert (response.status_code, response.json()["error"]["code"]) == (403, "LOCAL_ONLY"), (route, kind)
            elif kind in ("nobody", "wrong", "revoked"):
                assert response.status_code == 401, (route, kind)
            else:
                assert response.status_code not in (401, 500), (route, kind)
                assert (response.status_code != 403) == (kind in allowed), (route, kind)


async def test_no_other_spelling_of_a_path_gets_past_its_rule(daemon):
    client = daemon.client(await daemon.key("mcp:connect"))
    for path in [
        "/api/mcp/stream/../audit",
        "/api/mcp/sse/%2e%2e/audit",
        "/api//mcp/audit",
        "/api/mcp/audit/",
        "/API/keys",
    ]:
        assert (await client.get(path)).status_code in (403, 404), path


async def test_only_listed_pages_may_call_from_a_browser(daemon):
    page = {"origin": "http://localhost:6274"}
    refused = await daemon.http.get("/api/combos", headers=page)
    assert refused.status_code == 403 and "allowedOrigins" in refused.text
    await daemon.api("PATCH", "/settings", {"allowedOrigins": [page["origin"]]})
    asked = await daemon.client().options("/mcp", headers=page | {"access-control-request-method": "POST"})
    for response in (
        asked,
        await daemon.http.get("/api/combos", headers=page),
        await daemon.http.get("/v1/models", headers=page),
    ):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, page["origin"])
