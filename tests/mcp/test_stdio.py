import json
import math
import os
import sys
from functools import partial

import pytest
import trio

from omniroute.base.folder import read_json
from omniroute.base.proof import prove
from omniroute.cli import attachment
from omniroute.cli.endpoint import Locator
from tests.support.daemon import MESSAGES, until
from tests.support.processes import initialize, rpc, tool_call
from tests.support.provider import HANG, Provider, Reply, json_reply, whole


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_creates_a_combo_routes_and_reads_why(daemon, shell, mode):
    await daemon.dead_provider("down")
    await daemon.provider("up")
    async with shell.mcp(mode) as client:

        async def call(name, /, **arguments):
            result = await client.call_tool(f"omniroute_{name}", arguments)
            [block] = result.content
            assert block.text == json.dumps(result.structured_content, separators=(",", ":"))
            return result.structured_content

        models = [{"provider": "down", "model": "m"}, {"provider": "up", "model": "up/m"}]
        combo = await call("create_combo", name="main", models=models)
        routed = await call("route_request", model="main", messages=MESSAGES)
        assert routed["response"] == {
            "content": "Hello",
            "stopReason": "end",
            "model": "m",
            "tokens": {"prompt": 1000, "completion": 500},
        }
        assert routed["routing"]["routingExplanation"] == "down/m could not be reached; up/m answered"
        decision = (await call("explain_route", requestId=routed["requestId"]))["decision"]
        assert decision["fallbacksTriggered"] == [{"provider": "down", "model": "m", "reason": "could not be reached"}]
        assert (await call("switch_combo", comboId=combo["id"], active=False))["isActive"] is False
        [listed] = (await call("list_combos", includeMetrics=True))["combos"]
        assert (listed["enabled"], listed["metrics"]["requestCount"], listed["metrics"]["totalCost"]) == (
            False,
            1,
            0.002,
        )
        assert (await call("cost_report"))["byProvider"][0]["successRatePct"] == 100
        assert read_json(daemon.folder.heartbeat)["toolCount"] == len((await client.list_tools()).tools)
    await until(lambda: not daemon.folder.heartbeat.exists())


async def test_arguments_are_converted_by_their_declared_type_only(daemon, shell):
    async with shell.mcp() as client:
        as_text = {
            "name": "123",
            "description": '{"a":1}',
            "strategy": None,
            "models": '[{"provider":"p","model":"7"}]',
        }
        combo = (await client.call_tool("omniroute_create_combo", as_text)).structured_content
        assert (combo["name"], combo["description"], combo["models"][0]["model"]) == ("123", '{"a":1}', "p/7")
        switched = await client.call_tool("omniroute_switch_combo", {"comboId": "123", "active": "false"})
        assert switched.structured_content["isActive"] is False
        for name, arguments, words in [
            (
                "omniroute_switch_combo",
                {"comboId": "123", "active": "maybe"},
                "Input validation error: omniroute_switch_combo: active",
            ),
            ("omniroute_create_combo", {"name": "x", "models": [{"provider": "p"}]}, "models[0].model: is required"),
            ("omniroute_create_combo", as_text, "Error: A combo named '123' exists already."),
            ("nothing", {}, "MCP error -32602: Tool 'nothing' not found"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and words in result.content[0].text


async def test_bad_lines_get_errors_and_the_connection_lives_on(daemon, shell):
    async with shell.spawn("--mcp") as relay:
        await relay.ask(initialize())
        for line, code in [
            (b"{nonsense", -32700),
            (b'"\xff"', -32700),
            (b"[" * 100_000, -32700),
            (b"[]", -32600),
            (b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}', -32600),
            (b"x" * (65 << 20), -32600),
            (rpc("no/such"), -32601),
            (rpc("tools/call", name=5), -32602),
        ]:
            assert (await relay.ask(line))["error"]["code"] == code
        assert [each["id"] for each in await relay.ask([rpc("ping", 1), rpc("ping", 2)])] == [1, 2]


async def test_piped_requests_are_answered_after_stdin_closes(daemon, shell):
    await daemon.provider("a", Reply([0.3, *whole().parts]))
    lines = [initialize(), tool_call("route_request", 1, model="a/m", messages=MESSAGES), rpc("ping", 2)]
    stdin = b"\xef\xbb\xbf" + b"\r\n\r\n".join(json.dumps(line).encode() for line in lines) + b"\n{"
    replies = [json.loads(line) for line in (await shell.run("--mcp", stdin=stdin)).splitlines()]
    assert {reply["id"]: "result" in reply for reply in replies} == {0: True, 1: True, 2: True, None: False}


async def test_progress_is_reported_and_a_cancelled_call_frees_the_provider(daemon, shell):
    provider = await daemon.provider("a", Reply([HANG]))
    call = tool_call("route_request", 7, model="a/m", messages=MESSAGES)
    call["params"]["_meta"] = {"progressToken": "p"}
    async with shell.spawn("--mcp") as relay:
        await relay.ask(initialize())
        assert (await relay.ask(call))["params"] == {"progressToken": "p", "progress": 0, "message": "Asking a/m"}
        await until(lambda: provider.received)
        await relay.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}})
        await until(lambda: provider.hang_ups)
        assert (await relay.ask(rpc("ping", 8)))["id"] == 8


async def test_a_listener_that_cannot_prove_itself_never_sees_the_token(daemon, shell, nursery):
    """It even knows the real daemon's answer to the challenge, as it would by passing the challenge on."""
    impostor = await nursery.start(Provider().serve)

    def borrowed_proof(received):
        proof = prove(daemon.token, received.path.partition("=")[2], "127.0.0.1", daemon.port)
        return json_reply({"status": "ok", "version": "0.1.0", "proof": proof})

    impostor.default = borrowed_proof
    daemon.folder.daemon_file.write_text(json.dumps({"host": "127.0.0.1", "port": impostor.port}))
    await shell.run("status", status=3)
    assert "Set OMNIROUTE_API_KEY" in await shell.run("combos", "list", status=1, OMNIROUTE_BASE_URL=impostor.origin)
    assert len(impostor.received) == 2 and daemon.token not in repr(impostor.received)


async def test_a_listener_that_hangs_up_during_the_handshake_is_no_daemon(tmp_path, nursery, monkeypatch):
    async def hang_up(stream):
        await stream.receive_some()

    monkeypatch.setattr(attachment, "OPEN_WITHIN_S", math.inf)
    [listener] = await nursery.start(partial(trio.serve_tcp, hang_up, 0, host="127.0.0.1"))
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with attachment.attached(Locator({"DATA_DIR": str(tmp_path), "OMNIROUTE_BASE_URL": url}), "/", {}) as found:
        assert found is None


async def test_the_relay_and_the_commands_load_neither_the_sdk_nor_quart():
    code = "import sys, omniroute.cli.relay, omniroute.cli.commands; print({'mcp', 'quart'} & set(sys.modules))"
    assert (
        await trio.run_process([sys.executable, "-c", code], capture_stdout=True, env=os.environ)
    ).stdout == b"set()\n"
