"""Which tools a client sees, and that they are the ones promised."""

import json

import pytest

from omniroute.access.scopes import TOOL_SCOPES
from omniroute.tools.catalog import ALL_TOOLS
from tests.support.daemon import until
from tests.support.mcp import CONTRACT, Session, checked
from tests.support.processes import initialize, rpc, tool_call

NOT_SERVED = {"jev", "expiry-first", "decision", "omniglyph", "codex-responses", "nadir"}
"""Values that nothing defines, and one that would send prompts to a third party."""
NOT_SERVED |= {"context7", "duckduckgo-free", "tinyfish"} | {
    f"{name}-search"
    for name in [
        "perplexity",
        "nimble",
        "kimi",
        "google-pse",
        "linkup",
        "searchapi",
        "youcom",
        "ollama",
        "zai",
        "jina",
        "anysearch",
        "parallel",
    ]
}
NOT_FOR_WEB_SEARCH = {"firecrawl", "x-search", "xquik-search"}


def assert_accepts(ours, promised, path):
    assert set(ours.get("required", ())) <= set(promised.get("required", ())), path
    kinds = {ours.get("type"), promised.get("type", ours.get("type"))}
    assert len(kinds) == 1 or kinds == {"integer", "number"}, path
    if "enum" in ours:
        elsewhere = NOT_FOR_WEB_SEARCH if path == "omniroute_web_search.provider" else set()
        assert set(ours["enum"]) >= set(promised["enum"]) - NOT_SERVED - elsewhere, path
    for bound in ("minimum", "maximum", "minLength", "maxLength"):
        assert bound not in promised or ours.get(bound) == promised[bound], f"{path} {bound}"
    for name, field in promised.get("properties", {}).items():
        assert_accepts(ours["properties"][name], field, f"{path}.{name}")
    if "items" in promised:
        assert_accepts(ours["items"], promised["items"], f"{path}[]")


@pytest.mark.parametrize("tool", ALL_TOOLS, ids=lambda tool: tool.name)
def test_a_tool_has_the_contracts_scopes_and_inputs_in_a_plain_schema(tool):
    promised = CONTRACT[tool.name]
    assert list(tool.scopes) == promised["scopes"]
    assert (tool.audit_level, tool.phase) == (
        promised.get("auditLevel", tool.audit_level),
        promised.get("phase", tool.phase),
    )
    assert_accepts(tool.input_schema, promised["input"], tool.name)
    assert not any(word in json.dumps(tool.input_schema) for word in ("anyOf", "oneOf", "$ref", '"type": ['))


def test_keys_can_be_given_exactly_the_contracts_scopes():
    assert set(TOOL_SCOPES) == {scope for tool in CONTRACT.values() for scope in tool["scopes"]}


async def listed(client):
    return [tool.name.removeprefix("omniroute_") for tool in (await client.list_tools()).tools]


async def test_a_hidden_tool_can_be_neither_found_nor_called_and_only_by_that_client(daemon, shell):
    hiding = {"MCP_TOOL_ALLOW": " omniroute_tool_search, ccr_*,,", "MCP_TOOL_DENY": "omniroute_ccr_store"}
    async with shell.mcp(**hiding, MCP_TOOL_SCOPES="read:*", MCP_TOOL_MAX="3") as narrow, shell.mcp() as full:
        assert await listed(narrow) == ["tool_search", "ccr_retrieve", "ccr_inspect"]
        assert (await checked(narrow, "tool_search", query="CCR"))["count"] == 2
        for name in ("ccr_store", "ccr_delete", "ccr_stats", "get_health", "call_tool"):
            assert "not found" in (await narrow.call_tool(f"omniroute_{name}", {})).content[0].text
        assert len(await listed(full)) == len(ALL_TOOLS)
        [best] = (await checked(full, "tool_search", query="Switch combo", limit=1))["tools"]
        assert best["signature"] == "omniroute_switch_combo(args: { comboId: string; active: boolean })"
        assert (await checked(full, "tool_search", query="  "))["count"] == 0


async def test_the_core_profile_is_small_and_reaches_the_rest_under_the_same_scopes_and_audit(daemon, shell):
    await daemon.enable_mcp()
    everything = await Session(daemon.http, "/mcp?profile=core").open()
    assert len((await everything.post(rpc("tools/list"))).content) < 6000
    key = await daemon.key("read:*")
    async with shell.mcp(MCP_TOOL_PROFILE="core", MCP_TOOL_DENY="ccr_list", OMNIROUTE_API_KEY=key) as client:
        assert "ccr_stats" not in await listed(client)
        assert (await checked(client, "tool_search", query="ccr stats"))["tools"][0]["name"] == "omniroute_ccr_stats"
        for name, arguments in [("ccr_stats", None), ("omniroute_ccr_store", '{"content": "x"}'), ("ccr_list", {})]:
            await client.call_tool("omniroute_call_tool", {"name": name, "arguments": arguments})
    assert [(row["toolName"], row["errorCode"]) for row in await daemon.audit()][:4] == [
        ("omniroute_ccr_list", "tool_not_found"),
        ("omniroute_ccr_store", "scope_denied:missing_scopes"),
        ("omniroute_ccr_stats", None),
        ("omniroute_tool_search", None),
    ]


async def test_the_environment_and_meta_narrow_scopes_but_never_widen_them(daemon, shell):
    enforcing = {"OMNIROUTE_MCP_ENFORCE_SCOPES": "true"}
    key = await daemon.key("read:combos", "read:health")
    for environ, expected in [
        (enforcing, []),
        (enforcing | {"OMNIROUTE_MCP_SCOPES": "read:combos"}, ["list_combos", "get_combo_metrics"]),
        (
            enforcing | {"OMNIROUTE_MCP_SCOPES": "read:combos,write:*", "OMNIROUTE_API_KEY": key},
            ["list_combos", "get_combo_metrics"],
        ),
    ]:
        async with shell.mcp(**environ) as client:
            assert await listed(client) == expected
    async with shell.spawn("--mcp", OMNIROUTE_API_KEY=key) as relay:
        for name, meta in [("ccr_stats", {"scopes": ["*"]}), ("get_health", {"auth": {"scopes": ["read:combos"]}})]:
            call = tool_call(name)
            call["params"]["_meta"] = meta
            assert "Insufficient MCP scopes" in (await relay.ask(call))["result"]["content"][0]["text"]
    async with shell.spawn("--mcp", MCP_TOOL_MAX="many") as relay:
        assert "MCP_TOOL_MAX" in (await relay.ask(initialize()))["error"]["message"]


async def test_status_follows_several_relays(daemon, shell):
    async def pids():
        return {each["pid"] for each in (await daemon.api("GET", "/mcp/status"))["stdioClients"]}

    async with shell.spawn("--mcp") as first:
        await first.ask(rpc("ping"))
        async with shell.spawn("--mcp") as second:
            await second.ask(tool_call("get_health"))
            assert await pids() == {first.process.pid, second.process.pid}

        async def only_first():
            return await pids() == {first.process.pid}

        await until(only_first)
        status = await shell.json("mcp", "status")
        assert (status["online"], status["heartbeat"]["pid"]) == (True, first.process.pid)
        assert status["activity"]["lastCallTool"] == "omniroute_get_health"
        assert str(first.process.pid) in await shell.run("mcp", "status")
