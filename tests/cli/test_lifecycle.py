"""Real daemon processes: started, taken over, stopped and killed."""

import json
import signal
from contextlib import suppress

import httpx2
import trio

from omniroute.base.lock import is_locked
from omniroute.base.presence import IDLE_EXIT_S, Presence
from tests.support.daemon import MESSAGES, until
from tests.support.processes import initialize, rpc, tool_call
from tests.support.provider import HANG, Provider, Reply


async def test_kill_9_under_load_loses_no_answer_and_the_same_client_goes_on(shell, nursery):
    provider, stuck = await nursery.start(Provider().serve), await nursery.start(Provider().serve)
    stuck.default = Reply([HANG])
    await shell.run("providers", "add", "a", "--base-url", provider.url)
    await shell.run("providers", "add", "stuck", "--base-url", stuck.url)
    url, headers, answered = shell.daemon["url"], {"authorization": f"Bearer {shell.folder.read_owner_token()}"}, []

    async def load(stream):
        async with httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=False) as client:
            with suppress(httpx2.TransportError):
                while True:
                    response = await client.post(
                        "/v1/chat/completions", json={"model": "a/m", "messages": MESSAGES, "stream": stream}
                    )
                    answered.append(response.headers["x-request-id"])

    async with shell.spawn("--mcp") as relay:
        await relay.ask(initialize("2025-03-26"))
        await relay.send(tool_call("route_request", 1, model="stuck/m", messages=MESSAGES))
        async with trio.open_nursery() as clients:
            for number in range(8):
                clients.start_soon(load, number % 2 == 0)
            await until(lambda: len(answered) > 200 and stuck.received)
            await shell.kill_daemon()
        failed = json.loads(await relay.line())
        assert failed["id"] == 1 and "went away" in failed["error"]["message"]
        result = (await relay.ask(tool_call("cost_report", 2, period="day")))["result"]
        assert len(answered) <= json.loads(result["content"][0]["text"])["requestCount"] <= len(answered) + 8
        for request_id in answered[-30:]:
            explained = (await relay.ask(tool_call("explain_route", requestId=request_id)))["result"]
            assert json.loads(explained["content"][0]["text"])["status"] == "answered"
    assert [row["errorCode"] for row in await shell.json("mcp", "audit", "--tool", "route_request")] == ["interrupted"]
    assert (len(stuck.received), shell.daemon["url"]) == (1, url)
    assert (await shell.json("log", "verify"))["problems"] == []


async def test_relays_share_one_daemon_which_hands_over_and_stays_stopped(shell):
    async with shell.spawn("--mcp", GROQ_API_KEY="gsk_of_the_ide") as first, shell.spawn("--mcp") as second:
        await first.ask(tool_call("create_combo", name="shared", models=[{"provider": "p", "model": "m"}]))
        assert "shared" in json.dumps(await second.ask(tool_call("list_combos")))
        status = await shell.json("status")
        assert (status["startedBy"], status["circuitBreakers"]) == ("relay", [])

        async with shell.spawn("serve") as serve:
            assert "is running" in await serve.line()
            assert "shared" in json.dumps(await first.ask(tool_call("list_combos")))
            assert shell.daemon["pid"] == serve.process.pid
            assert f"pid {serve.process.pid}" in await shell.run("serve", status=1)

            await shell.run("stop")
            assert await serve.process.wait() == 0
        assert "omniroute serve" in (await second.ask(rpc("ping")))["error"]["message"]
        assert not is_locked(shell.folder)
        await shell.run("combos", "list")
        assert "result" in await second.ask(rpc("ping"))


async def test_the_first_screen_says_what_to_do_and_a_signal_stops_it_cleanly(shell):
    async with shell.spawn(GROQ_API_KEY="gsk_never_sent") as serve:
        screen = [await serve.line() for _ in range(12)]
        assert f"  Base URL   {shell.daemon['url']}/v1" in screen
        assert "groq (from GROQ_API_KEY)" in screen[5] and "omniroute combos create" in screen[9]
        serve.process.send_signal(signal.SIGTERM)
        assert await serve.process.wait() == 0
    assert "not running" in await shell.run("status", status=3)


async def test_a_daemon_that_cannot_start_says_why_through_every_interface(shell, nursery):
    taken = await nursery.start(Provider().serve)
    assert "--port" in await shell.run("serve", "--port", str(taken.port), status=1)
    shell.folder.store.write_text("Somebody's notes, not a database at all")
    assert "omniroute.db: file is not a database" in await shell.run("combos", "list", status=1)
    async with shell.spawn("--mcp") as relay:
        assert "not a database" in (await relay.ask(initialize()))["error"]["message"]
    assert shell.folder.store.read_text().startswith("Somebody")


async def test_an_on_demand_daemon_leaves_only_when_nobody_needs_it(autojump_clock):
    presence = Presence()
    with presence.visit(), trio.move_on_after(10 * IDLE_EXIT_S):
        await presence.wait_until_abandoned()
    await presence.wait_until_abandoned()
    assert trio.current_time() == 11 * IDLE_EXIT_S
    presence.served_gateway = True
    with trio.move_on_after(10 * IDLE_EXIT_S) as stayed:
        await presence.wait_until_abandoned()
    assert stayed.cancelled_caught
