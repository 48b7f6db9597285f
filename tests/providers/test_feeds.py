"""The outside lists: prices, Radar and proxies."""

import json
from base64 import b64encode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.mcp import checked, official_client
from tests.support.provider import Provider, Reply, error, json_reply, whole

PRICES = {
    "sample_spec": {"input_cost_per_token": "prose"},
    "together_ai/org/m": {
        "litellm_provider": "together_ai",
        "input_cost_per_token": 1e-6,
        "output_cost_per_token": "2e-6",
        "input_cost_per_token_above_1k_tokens": 5e-6,
        "input_cost_per_token_batches": 0,
        "supports_vision": False,
    },
    "together_ai/latest": {"alias_of": "together_ai/org/m"},
    "bad": {"litellm_provider": "together_ai", "input_cost_per_token": -1},
    "tiered": {"litellm_provider": "x", "tiered_pricing": [{"range": [0, 9], "input_cost_per_token": 1e-6}]},
    "picture": {"litellm_provider": "x", "mode": "image_generation"},
}


async def cost(daemon, model="together/org/m"):
    return (await daemon.explain(await daemon.chat(model)))["decision"]["costActual"]


async def test_prices_sync_after_a_dry_run_and_the_owners_win(daemon, nursery):
    provider, source = await daemon.provider("together", prices=None), await nursery.start(Provider().serve)
    source.default = json_reply(PRICES)
    manager = daemon.client(await daemon.key("manage"))
    assert (await manager.patch("/api/settings", json={"priceSource": source.url})).status_code == 403
    await daemon.api("PATCH", "/settings", {"priceSource": source.url})
    await daemon.enable_mcp()
    async with official_client(daemon) as client:
        dry = await checked(client, "sync_pricing", dryRun=True)
        assert (dry["modelCount"], dry["data"]["together_ai"]["latest"], len(dry["warnings"])) == (
            3,
            {"input": 1, "output": 2},
            1,
        )
        assert await cost(daemon) is None
        assert [(await checked(client, "sync_pricing"))["changedCount"] for _ in range(2)] == [3, 0]
        assert (await client.call_tool("omniroute_sync_pricing", {"sources": [source.url]})).is_error
    await daemon.restart()
    provider.script.append(whole(usage={"prompt_tokens": 2000, "completion_tokens": 0}))
    assert [await cost(daemon), await cost(daemon)] == [0.01, 0.002]
    await daemon.api("PATCH", "/models", {"model": "together/org/m", "outputPrice": 0})
    assert await cost(daemon) == 0.001


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"{", "Not valid JSON"), (b"[]", "Expected `object`"), (b"{}", "no usable"), (None, "cannot be read")],
)
async def test_a_bad_price_file_leaves_the_old_prices(daemon, shell, tmp_path, content, words):
    await daemon.provider("together", prices=None)
    (file := tmp_path / "prices.json").write_text(json.dumps(PRICES), "utf-8-sig")
    await daemon.api("PATCH", "/settings", {"priceSource": str(file)})
    await daemon.api("POST", "/pricing/sync")
    file.write_bytes(content) if content else file.unlink()
    assert words in await shell.run("models", "sync", status=1) and await cost(daemon) == 0.002


def radar_feed(version, **changes):
    model = {"displayName": "M", "freeType": "recurring-daily", "budget": {"kind": "per_model", "tokensPerMonth": 5}}
    model |= {"provider": "Groq", "capabilities": {"tools": True, "vision": False, "thinking": False}}
    models = [model | {"modelId": "off", "enabled": False}, model | {"modelId": "m", "limits": {"rpm": 30}}]
    return json.dumps(
        {"feed": "omniroute-radar", "schemaVersion": 1, "version": version, "models": models} | changes
    ).encode()


async def test_radar_takes_only_a_signed_and_newer_list(daemon, shell, nursery, tmp_path):
    key, source = Ed25519PrivateKey.generate(), await nursery.start(Provider().serve)
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    await daemon.api("PATCH", "/settings", {"radarUrl": source.origin, "radarPublicKey": public})
    assert (await daemon.tool("radar_catalog"))["meta"] is None and source.received == []

    def sign(body):
        return b64encode(key.sign(body)).decode()

    for body, signed, words in [
        (radar_feed("2027.01.02.9"), None, "updated"),
        (radar_feed("2027.01.02.9"), None, "not newer"),
        (radar_feed("2027.01.01.99"), None, "not newer"),
        (radar_feed("2028.01.01.1"), b"other", "signature"),
        (radar_feed("2028.01.01.1", models=[{}]), None, "models[0].provider"),
        (b" " * (11 << 20), None, "larger than"),
    ]:
        source.default = Reply(
            [body], headers={"x-omniroute-feed-signature": sign(signed or body), "x-omniroute-feed-tier": "live"}
        )
        assert words in (await daemon.http.post("/api/radar/sync")).text
    await daemon.enable_mcp()
    await daemon.restart()
    async with official_client(daemon) as client:
        found = await checked(client, "radar_catalog", provider=" groq ")
        assert (found["meta"]["version"], found["meta"]["tier"]) == ("2027.01.02.9", "live")
        assert [(each["modelId"], each["capabilities"]["vision"]) for each in found["models"]] == [("m", None)]
        assert (await checked(client, "radar_catalog", enabledOnly=False))["models"][1]["disabledBy"] == "radar"
    (file := tmp_path / "feed.json").write_bytes(body := radar_feed("2027.01.02.10"))
    assert "2027.01.02.10" in await shell.run("radar", "import", str(file), "--signature", sign(body))
    assert "recurring-daily" in await shell.run("radar", "list")


async def test_the_proxy_pool_is_synced_or_imported_and_a_failure_keeps_it(daemon, shell, nursery, tmp_path):
    def page(number, protocol):
        entry = {
            "url": f"{protocol}://192.0.2.{number}:80",
            "protocol": protocol,
            "quality_score": number,
            "country_code": "de",
        }
        return json_reply({"total": 150, "proxies": [entry]})

    source = await nursery.start(Provider().serve)
    source.script += [page(60, "http"), page(90, "socks5"), error(429)]
    await daemon.api("PATCH", "/settings", {"proxyFeedUrl": source.origin})
    await daemon.enable_mcp()
    async with official_client(daemon) as client:
        assert (await client.call_tool("omniroute_oneproxy_rotate", {})).is_error and source.received == []
        assert "2 proxies" in await shell.run("proxies", "sync") and "HTTP 429" in await shell.run(
            "proxies", "sync", status=1
        )
        found = await checked(client, "oneproxy_fetch", countryCode="DE", minQuality=70)
        assert [each["host"] for each in found["items"]] == ["192.0.2.90"]
        picks = [await checked(client, "oneproxy_rotate", strategy="sequential") for _ in range(3)]
        assert [each["qualityScore"] for each in picks] == [90, 60, 90]
        stats = await checked(client, "oneproxy_stats")
        assert (stats["stats"]["avgQuality"], stats["status"]["consecutiveFailures"]) == (75, 1)
    (file := tmp_path / "mine.txt").write_text(
        "# Mine\r\n192.0.2.1:8080\r\n\r\nhttps://me:hunter2@proxy.test:1\r\n", "utf-8-sig"
    )
    await shell.run("proxies", "import", str(file))
    assert "line 2" in await shell.run("proxies", "import", "-", stdin=b"a:1\nnonsense", status=1)
    assert [each["id"] for each in await shell.json("proxies", "list")] == [
        "http://192.0.2.1:8080",
        "https://proxy.test:1",
    ]
    assert b"hunter2" not in daemon.stored_bytes()
