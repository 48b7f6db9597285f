"""A call of every tool, route and page. Each door's function returns the names that it should have timed."""

import json
import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import trio

from omniroute.web.dashboard.app import PAGES
from tests.docs.declared import TOOLS
from tests.support.dashboard import Visitor
from tests.support.every_tool import call_every_tool
from tests.support.extensions import skill_folder
from tests.support.mcp import Session
from tests.support.processes import initialize, rpc, tool_call
from tests.support.services import TOKEN, Notion

READS = 3
"""How often a call that changes nothing is made."""


def sized_arguments(stage):
    text, query, members = stage.text(), " ".join(stage.words[: 3 * stage.scale]), stage.members(10 * stage.scale)
    block = {"id": Notion.PAGE, "type": "paragraph", "paragraph": {"rich_text": [{"text": {"content": text[:1000]}}]}}
    return {
        "route_request": {"messages": stage.messages()},
        "create_combo": {"models": [dict(zip(("provider", "model"), it.split("/"), strict=True)) for it in members]},
        "test_combo": {"testPrompt": text[: 50 * stage.scale]},
        "simulate_route": {"model": "auto"},
        "get_combo_metrics": {"comboId": "c1"},
        "get_provider_metrics": {"provider": "p1"},
        "cost_report": {"period": "month"},
        "memory_add": {"content": text[: 1000 * stage.scale]},
        "notion_append_blocks": {"children": [block] * 10 * stage.scale},
        "obsidian_write_note": {"content": f"# H\n{text}"},
        "skills_execute": {"input": {"path": "a", "content": text}},
        **{it: {"content": text} for it in ("ccr_store", "obsidian_append_note", "github_skills_scan")},
        **{it: {"query": query} for it in ("tool_search", "memory_search", "local_corpus_search", "web_search")},
    }


async def _tools(stage, ask):
    sized = sized_arguments(stage)

    async def call(name, /, **arguments):
        tool = TOOLS.get(name) or TOOLS[f"omniroute_{name}"]
        message = rpc("tools/call", name=tool.name, arguments=arguments | sized.get(name, {}))
        reads = tool.effect == "reads"
        result = (await stage.time(tool.name, partial(ask, message), READS if reads else 1))["result"]
        assert not result.get("isError"), (name, result)
        return result["structuredContent"]

    await stage.time("tools/list", partial(ask, rpc("tools/list")), READS)
    await call_every_tool(stage, call, stage.home, stage.site)
    return TOOLS


async def stdio(stage):
    async with stage.shell.spawn("--mcp") as relay:
        await stage.time("initialize", partial(relay.ask, initialize()))
        await relay.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return await _tools(stage, partial(_ask_patiently, relay))


async def _ask_patiently(relay, message):
    """Checking a large store takes longer than a test would wait."""
    await relay.send(message)
    with trio.fail_after(300):
        while True:
            with suppress(trio.TooSlowError):
                return json.loads(await relay.line())


async def http(stage):
    session = await stage.time("initialize", Session(stage.http).open)

    async def ask(message):
        return (await session.post(message)).json()

    return await _tools(stage, ask)


async def pages(stage):
    visitor = await stage.time("/sign-in", Visitor(stage).sign_in)
    examples = {
        "/requests/<id>": "latest",
        "/providers/<name>": "p1",
        "/combos/<id>": "c1",
        "/sources/<name>": "notion",
    }
    for rule in (*(page.rule for page in PAGES), "/live", "/static/style.css"):
        await stage.time(rule or "/", partial(visitor.get, re.sub("<.*>", examples.get(rule, ""), rule)), READS)
    await stage.time("POST /replay", partial(visitor.do, "/replay", "compare", since="7d"))
    await stage.time("POST /compression", partial(visitor.do, "/compression", "preview", text=stage.text(), mode="rtk"))
    return [page.rule or "/" for page in PAGES]


async def rest(stage):
    async def call(route, body=None, part="", headers=None, **query):
        method, path = route.split()
        content = {"content" if isinstance(body, bytes) else "json": body}
        path = re.sub("{.*}", quote(str(part)), path)
        send = partial(stage.http.request, method, path, params=query, headers=headers, **content)
        reply = await stage.time(route, send, READS if method == "GET" else 1)
        assert reply.is_success, (route, reply.text)
        return reply.json() if "json" in reply.headers.get("content-type", "") and reply.content else None

    routes = [" ".join(route) for route in stage.routes]
    for part in (_gateway, _set_up, _extensions, _game, _operations):
        await part(stage, call)
    for route in routes:
        if route.startswith("GET") and "{" not in route and route not in stage.timings | NOT_TIMED:
            await call(route, at="9d", provider="jules") if route.endswith(("history", "sources")) else await call(
                route
            )
    return routes


async def _gateway(stage, call):
    asked = {"model": "c1", "messages": stage.messages(), "max_tokens": 99}
    await call("GET /v1/models")
    await call("GET /v1/models/{name}", part="p1/model-1")
    for path in ("chat/completions", "messages", "messages/count_tokens"):
        await call(f"POST /v1/{path}", asked)
    await call("POST /v1/responses", {"model": "c1", "input": stage.messages()})
    await call("POST /v1/embeddings", {"model": "p1/model-1", "input": stage.text()})
    await call("GET /api/requests/{request_id}", part="latest")
    for path in ("/mcp", "/api/mcp/stream"):
        session = await Session(stage.http, path).open()
        await call(f"POST {path}", tool_call("cache_stats"), headers=session.headers)
        await call(f"DELETE {path}", headers=session.headers)


async def _set_up(stage, call):
    provider = {"baseUrl": stage.upstream, "apiKey": "sk-of-the-stand-in"}
    for path, part, new, change in (
        ("combos/{id_or_name}", "new", {"models": stage.members(10 * stage.scale)}, {"description": "New"}),
        ("context/combos/{id_or_name}", "new", {"pipeline": [{"engine": "rtk"}]}, {"description": "New"}),
        ("keys/{id_or_name}", "new", {"allowedModels": stage.members(10 * stage.scale)}, {"isActive": False}),
        ("cli/tokens/{id_or_name}", "new", {}, None),
        ("providers/{id}", "new", provider, {"maxConcurrent": 5}),
        ("provider-nodes/{id}", "new", {"prefix": "new", "baseUrl": stage.upstream}, None),
    ):
        await call(f"POST /api/{path.rpartition('/')[0]}", {"name": part, **new})
        for method in ("GET", "PUT", "PATCH"):
            if (method, f"/api/{path}") in stage.routes:
                await call(f"{method} /api/{path}", None if method == "GET" else change, part)
        await call(f"DELETE /api/{path}", part=part)
    for method in ("PUT", "PATCH"):
        await call(f"{method} /api/settings", {"dailyBudgetUsd": 10**5 + len(method)})
        await call(f"{method} /api/settings/compression", {"enabled": method == "PUT"})
    for method in ("POST", "PUT", "PATCH", "GET", "DELETE"):
        await call(f"{method} /api/settings/{{name}}", {"rootPath": str(stage.home / "documents")}, "local-corpus")
    await call("POST /api/providers/{id}/reset", part="p1")
    await call("PATCH /api/guardrails", {})
    await call("PATCH /api/models", {"model": "p1/new", "inputPrice": 1})
    await call("DELETE /api/models/{target}", part="p1/new")
    document = (await call("GET /api/config"))["document"]
    for facts in document["models"].values():
        facts["outputPrice"] = 41
    await call("POST /api/config", {"document": document})
    await call("POST /api/changes/{position}/undo", part=(await call("GET /api/changes"))["changes"][0]["position"])
    await stage.tool("set_budget_guard", maxCost=100, action="alert")
    await call("DELETE /api/budgets/guards/{id_or_name}", part="owner")


async def _extensions(stage, call):
    skill = await call("POST /api/skills", {"path": str(skill_folder(stage.home, "echo {}"))})
    for method in ("POST", "DELETE"):
        await call(f"{method} /api/approvals/{{sha256}}", part=skill["sha256"])
    await call("DELETE /api/skills/{wanted}", part="job")
    for path in ("", "/raw"):
        await call(f"GET /api/agent-skills/{{id}}{path}", part="omni-mcp")
    vendor, tasks = {"providerId": "cursor-cloud"}, "/api/v1/agents/tasks"
    await call("POST /api/v1/agents/credentials", vendor | {"apiKey": TOKEN, "baseUrl": stage.cursor.origin})
    for removal in (f"DELETE {tasks}", f"DELETE {tasks}/{{id}}"):
        order = vendor | {"prompt": stage.text(1000 * stage.scale), "source": {"repoName": "acme/app"}}
        id = (await call(f"POST {tasks}", order))["data"]["id"]
        await call(f"GET {tasks}/{{id}}", part=id)
        await call(f"POST {tasks}/{{id}}", {"action": "cancel"}, id)
        await call(removal, part=id, id=id)


async def _game(stage, call):
    game = "/api/gamification"
    for action in ("grant", "transfer"):
        await call(f"POST {game}/{action}", {"toApiKeyId": "key1", "amount": 1})
    invite = await call(f"POST {game}/invites", {"maxUses": 2})
    await call(f"POST {game}/redeem", {"code": invite["code"], "apiKeyId": "key1"})
    await call(f"DELETE {game}/invites/{{id_or_code}}", part=invite["code"])
    await call(f"POST {game}/servers", {"name": "lab", "url": stage.peer.origin, "token": TOKEN})
    for route in ("POST {}/sync", "GET {}", "DELETE {}"):
        await call(route.format(f"{game}/servers/{{name}}"), part="lab")


async def _operations(stage, call):
    for path in ("context/preview", "guardrails/test"):
        await call(f"POST /api/{path}", {"text": stage.text()})
    await call("POST /api/proxies/import", {"text": stage.proxies()})
    await call("POST /api/replay", {"since": "7d"})
    await call("POST /api/tools/{name}", part="cache_stats")
    for path in ("pricing/sync", "radar/sync", "proxies/sync", "dashboard/links", "mcp/restart"):
        await call(f"POST /api/{path}")
    feed, signature = stage.radar(3)
    await call("POST /api/radar/import", feed, signature=signature)
    for action in ("verify", "rebuild", "compact"):
        await call(f"POST /api/log/{action}")


NOT_TIMED = {
    **dict.fromkeys(("GET /mcp", "GET /api/mcp/stream"), "a stream with no end"),
    **dict.fromkeys((f"{it} /api/mcp/sse" for it in ("GET", "POST", "DELETE")), "the older transport of MCP"),
    "WebSocket /api/mcp/attach": "timed as the tools over stdio",
    "WebSocket /api/log/tail": "timed as `log tail` and `log export`",
    **dict.fromkeys(("POST /api/shutdown", "serve", "stop", "demo", "log restore"), "starts or stops a daemon"),
    **dict.fromkeys(("service install", "service uninstall", "service status"), "calls the service manager"),
}
