import json
import sqlite3
from contextlib import closing

from tests.support.daemon import closed_port
from tests.support.provider import Provider, Reply, error, text


async def test_from_nothing_to_an_explained_answer(daemon, shell, nursery):
    provider = await nursery.start(Provider().serve)
    await shell.run("providers", "add", "down", "--base-url", f"http://127.0.0.1:{closed_port()}/v1")
    await shell.run(
        "providers", "add", "up", "--base-url", provider.url + "/", "--api-key-env", "KEY", KEY="sk-typed\r\n"
    )
    await shell.run("models", "set", "up/org/m", "--input-price", "0.15", "--output-price", "0.6")
    await shell.run("combos", "create", "[b]my combo", "down/m", "up/org/m")
    assert await shell.run("ask", "Hi") == "Hello\n"
    assert (provider.received[0].headers["authorization"], provider.received[0].body["model"]) == (
        "Bearer sk-typed",
        "org/m",
    )
    explained = await shell.run("explain")
    assert "[b]my combo" in explained and "could not be reached" in explained and "Cost: $0.00045\n" in explained
    assert (await shell.json("call", "cost_report", '{"period": "day"}'))["totalCost"] == 0.00045
    assert [each["keys"] for each in await shell.json("providers", "list")] == [[], ["default"]]
    await shell.run("combos", "remove", "[b]my combo")
    await shell.run("models", "remove", "up/org/m")
    assert await shell.json("combos", "list") == await shell.json("models", "list") == []
    assert await shell.run("token") == daemon.token + "\n"


async def test_mistakes_get_a_message_and_a_failing_status(daemon, shell):
    await daemon.provider("a", error(500, "\x1b[2Jboom"), Reply([text("Half")]))
    for arguments, status, words in [
        (["ask", "Hi", "-m", "a/m"], 1, "[2Jboom\nSee `omniroute explain req_"),
        (["ask", "Hi", "-m", "a/m"], 1, "broke off"),
        (["explain", "req/../x"], 1, "No routed request"),
        (["providers", "add", "openai"], 2, "--api-key-env OPENAI_API_KEY"),
        (["providers", "add", "openai", "--api-key-env", "sk-pasted-by-mistake"], 2, "not set"),
        (["combos", "create", "c", "no-slash"], 1, "'no-slash' is not PROVIDER/MODEL"),
        (["combos", "create", "a/m", "a/other"], 1, "already means a model"),
        (["call", "cost_report", '{"period": "year"}'], 1, "period: must be one of day, month, session, week"),
        (["settings", "set", "allowedOrigins", '["http://localhost/"]'], 1, "final /"),
        (["models", "set", "a/m", "--input-price", "-1"], 1, "inputPrice"),
        (["models", "set", "a/m", "--input-price", "nan"], 2, "--input-price"),
        (["call", "list_combos", "{bad"], 1, "Not valid JSON"),
    ]:
        output = await shell.run(*arguments, status=status)
        assert words in output and "\x1b" not in output and "sk-pasted" not in output


async def test_the_log_can_be_followed_verified_and_rebuilt(daemon, shell):
    await daemon.pair()
    async with shell.spawn("log", "tail", "-n", "1", "--follow", "--json") as tail:
        assert json.loads(await tail.line())["type"] == "combos.saved"
        await daemon.chat()
        assert json.loads(await tail.line())["type"] == "requests.route_decided"
    assert len((await shell.run("log", "tail", "-n", "3")).splitlines()) == 3
    with closing(sqlite3.connect(daemon.folder.store, isolation_level=None)) as store:
        store.execute("UPDATE usage_by_hour SET nano_usd = 0")
        await shell.run("log", "rebuild")
        assert (await daemon.tool("cost_report", period="day"))["totalCost"] == 0.002
        assert "No damage found" in await shell.run("log", "verify")
        store.execute("UPDATE events SET at_ms = 0 WHERE position = 6")
    assert "event 6 does not match its checksum" in await shell.run("log", "verify", status=1)
