import hashlib

from omniroute.base.clock import iso
from tests.support.daemon import MESSAGES
from tests.support.mcp import Session
from tests.support.processes import initialize, rpc, tool_call


async def chat(daemon, key, model="c"):
    return await daemon.chat(model, headers={"authorization": f"Bearer {key}"})


async def test_a_key_from_the_command_line_works_until_revoked_even_in_open_sessions(daemon, shell):
    await daemon.pair()
    assert daemon.url + "/mcp" in await shell.run("mcp", "enable", "--transport", "streamable-http")
    options = ["--scopes", "read:*, execute:completions", "--expires", "30d", "--rate", "60/min", "--combos", "c"]
    key = (await shell.run("keys", "create", "ide", *options)).removesuffix("\n")
    assert key.encode() not in daemon.stored_bytes() and "combo/c, 60/60s" in await shell.run("keys", "list")
    session = await Session(daemon.client(key)).open()
    async with shell.spawn("--mcp", OMNIROUTE_API_KEY=key) as relay:
        assert "result" in await relay.ask(tool_call("list_combos"))
        await shell.run("keys", "edit", "ide", "--scopes", "execute:completions")
        assert (await relay.ask(tool_call("list_combos")))["result"]["isError"]
        assert (await chat(daemon, key)).status_code == 200
        await shell.run("keys", "remove", "ide")
        assert "not valid" in (await relay.ask(tool_call("list_combos")))["error"]["message"]
    assert (await session.post(rpc("ping"))).status_code == (await chat(daemon, key)).status_code == 401
    await daemon.restart(trust_loopback=True)
    assert [(await chat(daemon, each)).status_code for each in (key, "placeholder")] == [401, 200]
    assert "'read:combo' is not a scope" in await shell.run("keys", "create", "k", "--scopes", "read:combo", status=1)


async def test_a_key_expires(daemon):
    await daemon.pair()
    key = await daemon.key("*", expiresAt=iso(daemon.clock() + 60_000))
    assert (await chat(daemon, key)).status_code == 200
    daemon.clock.advance(61)
    assert "expired" in (await chat(daemon, key)).json()["error"]["message"]


async def test_a_granted_combo_works_through_its_members_without_granting_them(daemon):
    first, _ = await daemon.pair()
    by_model, by_combo = await daemon.key("*", allowedModels=["b/*"]), await daemon.key("*", allowedCombos=["c", "new"])
    answered = await chat(daemon, by_model)
    explained = await daemon.explain(answered)
    assert (answered.headers["x-omniroute-provider"], first.received, explained["replay"]["matches"]) == ("b", [], True)
    assert "key may not use it" in explained["summary"]
    assert [(await chat(daemon, by_combo, model)).status_code for model in ("c", "a/m")] == [200, 403]
    limited = daemon.client(by_combo)
    assert [model["id"] for model in (await limited.get("/v1/models")).json()["data"]] == ["c"]
    for name, arguments in [
        ("route_request", {"model": "a/m", "messages": MESSAGES}),
        ("create_combo", {"name": "new", "models": [{"provider": "a", "model": "costly"}]}),
    ]:
        assert (await limited.post(f"/api/tools/{name}", json=arguments)).status_code == 403
    assert (await limited.post("/api/tools/cost_report")).json()["requestCount"] == 3  # Its two refusals count too.
    assert (await limited.get(f"/api/requests/{explained['requestId']}")).status_code == 404


async def test_a_rate_limit_slides_and_outlives_a_restart(daemon):
    await daemon.pair()
    key = await daemon.key("*", rateLimits=[{"limit": 2, "window": 60}])
    await chat(daemon, key, "leads nowhere, so it does not count")
    await chat(daemon, key)
    daemon.clock.advance(30)
    assert (await chat(daemon, key)).status_code == 200
    await daemon.restart()
    refused = await chat(daemon, key)
    assert refused.status_code == 429 and 20 < int(refused.headers["retry-after"]) <= 30
    daemon.clock.advance(31)
    assert [(await chat(daemon, key)).status_code for _ in range(2)] == [200, 429]


async def test_nobody_can_mint_more_than_they_have(daemon):
    soon = iso(daemon.clock() + 3_600_000)
    manager = daemon.client(await daemon.key("manage", "read:*", expiresAt=soon))
    minted = (await manager.post("/api/keys", json={"name": "less", "scopes": ["read:combos", "mcp:connect"]})).json()
    assert minted["expiresAt"] == soon
    for more in [{"scopes": ["*"]}, {"scopes": ["write:combos"]}, {"scopes": [], "expiresAt": None}]:
        assert (await manager.post("/api/keys", json={"name": "more", **more})).status_code == 403
        assert (await manager.patch("/api/keys/test", json=more)).status_code == 403
    limited = daemon.client(await daemon.key("manage", "*", allowedModels=["a/m"]))
    assert (await limited.post("/api/keys", json={"name": "escape"})).status_code == 403
    assert (await limited.patch("/api/keys/less", json={"isActive": False})).json()["isActive"] is False
    assert (await daemon.http.post("/api/keys", json={"name": "k", "unheardOfLimit": 1})).status_code == 400


async def test_a_remote_relay_obeys_local_only_and_the_switch(daemon, shell):
    """On Linux, 0.0.0.0 leads to this machine, but is no loopback name."""
    remote = {"OMNIROUTE_BASE_URL": f"http://0.0.0.0:{daemon.port}"}
    fit = await daemon.key("mcp:connect", "read:health")
    for key, words in [(await daemon.key("*"), "needs a key with mcp:connect"), (fit, "mcpEnabled")]:
        async with shell.spawn("--mcp", **remote, OMNIROUTE_API_KEY=key) as relay:
            assert words in (await relay.ask(initialize()))["error"]["message"]
    await daemon.enable_mcp("stdio")
    async with shell.spawn("--mcp", **remote, OMNIROUTE_API_KEY=fit) as relay:
        assert "result" in await relay.ask(tool_call("get_health"))
        await shell.run("mcp", "disable")
        assert "mcpEnabled" in (await relay.ask(tool_call("get_health")))["error"]["message"]


async def test_a_providers_model_is_not_granted_at_a_reseller(daemon):
    for name in ("maker", "reseller"):
        await daemon.provider(name)
    key = await daemon.key("execute:completions", allowedModels=["maker/*"])
    assert [(await daemon.chat(model, key=key)).status_code for model in ("maker/m", "reseller/maker/m")] == [200, 403]


async def test_an_imported_key_keeps_its_limits_where_loopback_is_trusted(daemon):
    key = {"name": "old", "sha256": hashlib.sha256(b"sk-old").hexdigest(), "scopes": ["execute:completions"]}
    await daemon.api("POST", "/config", {"document": {"apiKeys": [key]}})
    await daemon.restart(trust_loopback=True)
    assert [(await daemon.client(each).get("/api/keys")).status_code for each in ("sk-old", "any")] == [403, 200]
