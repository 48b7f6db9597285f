import json

import pytest
import trio

from omniroute.mcp_server import sessions, switchboard
from tests.support.daemon import MESSAGES, background, until
from tests.support.mcp import Session, checked, official_client
from tests.support.processes import initialize, rpc, tool_call
from tests.support.provider import HANG, Reply, whole

PING = rpc("ping")
ROUTE = tool_call("route_request", 7, model="a/m", messages=MESSAGES)


@pytest.mark.parametrize(
    ("transport", "path", "mode"),
    [
        ("streamable-http", "/mcp", "legacy"),
        ("streamable-http", "/mcp/", "2026-07-28"),
        ("streamable-http", "/api/mcp/stream", "auto"),
        ("sse", "/api/mcp/sse", "sse"),
        ("sse", "/api/mcp/sse", "legacy"),
    ],
)
async def test_two_official_clients_at_once_call_hear_progress_and_cancel(daemon, transport, path, mode):
    await daemon.enable_mcp(transport)
    provider = await daemon.provider("a", whole(), Reply([HANG]))
    reader = await daemon.key("read:combos")
    heard = []

    async def hear(progress, total, message):
        heard.append(message)

    async with official_client(daemon, None, path, mode) as owner, official_client(daemon, reader, path, mode) as other:
        assert [tool.name for tool in (await other.list_tools()).tools] == [
            "omniroute_list_combos",
            "omniroute_get_combo_metrics",
        ]
        arguments = {"model": "a/m", "messages": MESSAGES}
        routed = await owner.call_tool("omniroute_route_request", arguments, progress_callback=hear)
        assert (routed.structured_content["response"]["content"], heard) == ("Hello", ["Asking a/m"])
        async with background(owner.call_tool, "omniroute_route_request", arguments) as call:
            await until(lambda: len(provider.received) == 2)
            call.cancel_scope.cancel()
        await until(lambda: provider.hang_ups)
        assert await checked(other, "list_combos") == {"combos": []}
    assert [row["errorCode"] for row in await daemon.audit(tool="route_request")] == ["cancelled", None]


async def test_transports_are_off_until_enabled_and_a_switch_closes_the_other(daemon):
    refused = await daemon.http.post("/mcp", json=initialize())
    assert refused.status_code == 503 and "omniroute mcp enable" in refused.json()["error"]
    assert (await daemon.http.post("/api/mcp/restart")).status_code == 409
    await daemon.enable_mcp("stdio")
    assert (await daemon.http.post("/api/mcp/restart")).status_code == 501
    await daemon.enable_mcp()
    assert (await daemon.http.get("/api/mcp/sse")).status_code == 400
    session = await Session(daemon.http).open()
    async with session.listen() as stream:
        await daemon.enable_mcp("sse")
        assert await stream.aread() == b""
    await daemon.enable_mcp()
    assert (await session.post(PING)).status_code == 404


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
async def test_a_session_outlives_restarts_and_pauses_but_not_a_week_unused(daemon, version):
    await daemon.enable_mcp()
    session = await Session(daemon.client(await daemon.key("read:*"))).open(version)
    stranger = Session(daemon.http)
    assert (await stranger.post(PING)).status_code == 400
    stranger.headers = session.headers
    assert (
        (await stranger.post(PING)).status_code
        == (await daemon.http.delete("/mcp", headers=session.headers)).status_code
        == 404
    )
    for _ in range(2):
        daemon.clock.advance(6.9 * 86_400)
        await daemon.restart()
        assert not (await session.call("list_combos")).get("isError")
    daemon.clock.advance(7.1 * 86_400)
    assert (await session.post(PING)).status_code == 404


async def test_an_ended_session_is_gone_and_the_cap_evicts_the_longest_idle(daemon, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS_PER_KEY", 2)
    await daemon.enable_mcp()
    others = await Session(daemon.client(await daemon.key())).open()
    used, idle = await Session(daemon.http).open(), await Session(daemon.http).open()
    daemon.clock.advance(7200)
    await used.post(PING)
    newest = await Session(daemon.http).open()
    assert [(await each.post(PING)).status_code for each in (others, used, idle, newest)] == [200, 200, 404, 200]
    assert (await daemon.http.delete("/mcp", headers=used.headers)).status_code == 200
    await daemon.restart()
    assert [(await each.post(PING)).status_code for each in (used, newest)] == [404, 200]


async def test_a_restart_commits_first_and_lets_running_calls_finish_within_a_bound(daemon, monkeypatch):
    monkeypatch.setattr(switchboard, "FINISH_WITHIN_S", 1)
    await daemon.enable_mcp()
    provider = await daemon.provider("a", Reply([release := trio.Event(), *whole().parts]), Reply([HANG]))
    session, replies = await Session(daemon.http).open(), []

    async def call():
        replies.append((await session.post(ROUTE)).json())

    async def forgotten():
        return (await session.post(PING)).status_code == 404

    async with session.listen() as stream, background(call) as nursery:
        nursery.start_soon(call)
        await until(lambda: len(provider.received) == 2)
        nursery.start_soon(daemon.api, "POST", "/mcp/restart")
        await until(forgotten)
        release.set()
        assert await stream.aread() == b""
    assert replies[0]["result"]["structuredContent"]["response"]["content"] == "Hello"
    assert "closed" in replies[1]["error"]["message"]
    assert [row["errorCode"] for row in await daemon.audit()] == ["cancelled", None]


async def test_bad_messages_get_json_rpc_errors_and_the_session_lives_on(daemon):
    await daemon.enable_mcp()
    session = await Session(daemon.http).open()

    async def chunked():
        for _ in range(65):
            yield b" " * (1 << 20)

    for content, status, code in [
        (b"{nonsense", 400, -32700),
        (b"", 400, -32700),
        (b"[" * 100_000, 400, -32700),
        (b"5", 400, -32600),
        (b" " * (65 << 20), 413, -32600),
        (chunked(), 413, -32600),
        (json.dumps(rpc("no/such")).encode(), 200, -32601),
        (json.dumps(rpc("tools/call", name="omniroute_list_combos", _meta=5)).encode(), 200, -32602),
    ]:
        response = await daemon.http.post("/mcp", content=content, headers=session.headers)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert [(row["toolName"], row["errorCode"]) for row in await daemon.audit()] == [
        ("omniroute_list_combos", "invalid_arguments")
    ]
    assert (await session.post(PING, **{"mcp-protocol-version": "1999-01-01"})).status_code == 400
    assert (await session.post({"jsonrpc": "2.0", "method": "notifications/initialized"})).status_code == 202
    assert (await session.post([PING], accept="application/json")).json() == [{"jsonrpc": "2.0", "id": 1, "result": {}}]
    assert (await daemon.http.get("/mcp")).status_code == 405
    assert (await daemon.client().get("/.well-known/oauth-protected-resource")).json()["error"]["code"] == "not_found"


async def test_an_sse_session_belongs_to_its_key_and_ends_with_a_restart(daemon):
    await daemon.enable_mcp("sse")
    async with daemon.http.stream("GET", "/api/mcp/sse") as stream:
        data = (line[6:] async for line in stream.aiter_lines() if line.startswith("data: "))
        endpoint = await anext(data)
        assert (await daemon.client(await daemon.key("*")).post(endpoint, json=PING)).status_code == 404
        assert (await daemon.http.post(endpoint, content=b"{")).status_code == 202
        assert json.loads(await anext(data))["error"]["code"] == -32700
        assert (await daemon.api("GET", "/mcp/status"))["httpTransport"]["sessions"] == 1
        await daemon.api("POST", "/mcp/restart")
        assert [line async for line in data] == []
    assert (await daemon.http.post(endpoint, json=PING)).status_code == 404


async def test_dev_serves_mcp_with_no_set_up_and_stores_none(shell, daemon):
    await daemon.restart(dev=True, trust_loopback=True)
    assert not (await (await Session(daemon.client()).open()).call("get_health")).get("isError")
    await daemon.stop()
    async with shell.spawn("--dev") as dev:
        screen = "\n".join([await dev.line() for _ in range(6)])
        assert f"{shell.daemon['url']}/mcp" in screen and "acts as the owner" in screen
        assert (await shell.json("settings", "list"))["mcpEnabled"] is False
