from functools import partial

import pytest

from tests.support.daemon import MESSAGES, at_once
from tests.support.mcp import checked, official_client
from tests.support.provider import DROP, Reply, answer, opening, text, whole
from tests.support.vendors import Says, add_vendor


async def cached(daemon, **fields):
    return (await daemon.chat(**{"temperature": 0} | fields)).headers.get("x-omniroute-cache")


async def test_only_the_same_request_of_the_same_key_hits(daemon):
    first, _ = await daemon.pair()
    assert [await cached(daemon), await cached(daemon, user="x", stream=True)] == ["MISS", "HIT"]
    others = {
        "key": await daemon.key("*"),
        "stop": "x",
        "num_ctx": 1,
        "tool_choice": "none",
        "max_tokens": 9,
        "model": "a/m",
    }
    assert {await cached(daemon, **{name: value}) for name, value in others.items()} == {"MISS"}
    for uncached in ({"temperature": 0.1}, {"temperature": None}, {"headers": {"cache-control": "no-cache"}}):
        assert await cached(daemon, **uncached) is None
    assert (await daemon.tool("cost_report"))["totalCost"] == 0.002 * len(first.received) == 0.02
    daemon.clock.advance(3601)
    assert await cached(daemon) == "MISS"
    await daemon.api("PATCH", "/combos/c", {"config": {"cache": "always"}})
    assert [await cached(daemon), await cached(daemon, temperature=1), await cached(daemon, temperature=1)] == [
        "MISS",
        "MISS",
        "HIT",
    ]


async def test_a_reply_that_was_cut_or_is_no_longer_allowed_is_not_served(daemon):
    await daemon.pair(whole(finish="length"), Reply([opening(), text("Hal"), DROP]))
    key = await daemon.key("*")
    assert [await cached(daemon, key=key, stream=True) for _ in range(4)] == ["MISS", "MISS", "MISS", "HIT"]
    await daemon.api("PATCH", "/keys/test", {"allowedModels": ["b/*"]})
    assert await cached(daemon, key=key) == "MISS"


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic", "gemini"])
@pytest.mark.parametrize("streams", [(False, True), (True, False)])
async def test_a_hit_has_every_part_in_either_mode(daemon, kind, streams):
    says = Says("Look", [("t1", "f", {"a": 1})], thought="Hmm")
    provider = await add_vendor(daemon, "a", kind, says, says)
    anthropic, openai, seen = daemon.anthropic().messages, daemon.openai().responses, []
    for stream in streams:
        options = {"model": "a/m", "extra_body": {"temperature": 0}}
        if stream:
            async with anthropic.stream(messages=MESSAGES, max_tokens=9, **options) as events:
                message = await events.get_final_message()
            async with openai.stream(input="Hi", **options) as events:
                response = await events.get_final_response()
        else:
            message = await anthropic.create(messages=MESSAGES, max_tokens=9, **options)
            response = await openai.create(input="Hi", **options)
        seen.append(response.id)
        assert [message.content[0].thinking, message.content[1].text, message.content[2].input] == [
            "Hmm",
            "Look",
            {"a": 1},
        ]
        assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]
    assert len(provider.received) == len(set(seen)) == 2


async def test_an_idempotency_key_joins_repeats_of_one_body_for_a_while(daemon):
    first, _ = await daemon.pair(answer(after_s=0.05))
    ask = partial(daemon.chat, headers={"idempotency-key": "one"})
    assert sorted(each.headers.get("x-omniroute-idempotent", "") for each in await at_once(4, ask)) == [
        "",
        *["true"] * 3,
    ]
    await ask(stop="x")
    await ask(key=await daemon.key("*"))
    daemon.clock.advance(6)
    await ask()
    assert len(first.received) == 4


async def test_stats_and_flushing_are_each_keys_own(daemon):
    await add_vendor(daemon, "a", "anthropic")
    await daemon.api("PATCH", "/models", {"model": "a/m", "cachedPrice": 0.1})
    await daemon.combo("c", "a/m")
    await daemon.enable_mcp()
    key = await daemon.key("*")
    marked = [{"role": "user", "content": "Hi", "cache_control": {"type": "ephemeral"}}]
    for fields in ({}, {"key": key}, {"key": key}, {"key": key, "messages": marked}):
        response = await daemon.chat(temperature=0, **fields)
    async with official_client(daemon, key) as client:
        stats = await checked(client, "cache_stats")
        assert stats["semanticCache"] == {
            "memoryEntries": 2,
            "dbEntries": 0,
            "hits": 1,
            "misses": 2,
            "hitRate": "33.3",
            "tokensSaved": 1050,
        }
        prompts = stats["promptCache"]
        assert (prompts["requestsWithCacheControl"], prompts["totalCachedTokens"], prompts["estimatedCostSaved"]) == (
            1,
            1800,
            0.00162,
        )
        assert (await client.call_tool("omniroute_cache_flush", {"signature": ""})).is_error
        for arguments, count in [
            ({"signature": response.headers["x-omniroute-cache-signature"]}, 1),
            ({"model": "x"}, 0),
            ({}, 1),
        ]:
            assert (await checked(client, "cache_flush", **arguments))["invalidated"] == count
    assert await cached(daemon) == "HIT"
