import json

import pytest

from omniroute.context import words
from tests.support.mcp import checked, official_client
from tests.support.services import refused


async def add(daemon, key, content, **fields):
    return await daemon.tool("memory_add", **{"type": "factual", "key": key, "content": content, **fields})


async def found(daemon, query, **fields):
    return [each["key"] for each in (await daemon.tool("memory_search", query=query, **fields))["data"]["memories"]]


async def test_a_key_has_its_own_memories_and_they_outlive_a_restart(daemon):
    await daemon.enable_mcp()
    key = await daemon.key("*")
    async with official_client(daemon, key) as client:
        first = await checked(client, "memory_add", type="factual", key="db", content="MySQL", metadata={"a": 1})
        again = await checked(client, "memory_add", type="semantic", key="db", content="Postgres", metadata={"b": 2})
        assert "limit of 100,000" in await refused(
            client, "omniroute_memory_add", type="factual", key="db", content="x" * 100_001
        )
    await add(daemon, "secret", "Postgres password")
    await daemon.restart()
    async with official_client(daemon, key) as client:
        [memory] = (await checked(client, "memory_search", query="postgres", apiKeyId="owner"))["data"]["memories"]
        assert memory == again["data"]["memory"] and memory["id"] == first["data"]["memory"]["id"]
        assert memory["metadata"] == {"a": 1, "b": 2}
        assert (await checked(client, "memory_search", query="mysql"))["data"]["count"] == 0
        assert "older_than: is not a known" in await refused(client, "omniroute_memory_clear", older_than="30d")
        assert "olderThan" in await refused(client, "omniroute_memory_clear", olderThan="soon")
        assert (await checked(client, "memory_clear", apiKeyId="owner"))["data"]["deletedCount"] == 1
    assert await found(daemon, "") == ["secret"]


async def test_any_script_is_found_and_a_query_is_only_text(daemon):
    texts = {
        "zh": "我们的数据库是Postgres集群",
        "fr": "Le cafe\u0301 de Zoë",
        "hi": "मुझे हिन्दी पसंद है",
        "ru": "Привет",
        "pl": "Die Straße in Łódź",
        "cpp": "I write C++.",
        "cs": "I write C#",
        "en": "We deploy on Fridays",
    }
    for key, content in texts.items():
        await add(daemon, key, content)
    for query, key in [
        ("数据库在哪", "zh"),
        ("库", "zh"),
        *(("lodz", "pl"), ("STRASSE", "pl"), ("łódź", "pl"), ("c++?", "cpp"), ("C#", "cs")),
        ("postgres", "zh"),
        ("CAFÉ zoe", "fr"),
        ("हिन्दी", "hi"),
        ("ПРИВЕТ", "ru"),
        ('when is "deploying* NEAR(', "en"),
    ]:
        assert await found(daemon, query) == [key]
    assert await found(daemon, '" * \0 ?') == []


async def test_the_budget_is_filled_with_the_best_of_the_type(daemon, monkeypatch):
    for number in range(12):
        await add(daemon, f"n{number}", "alpha " * 20, type="episodic")
    await add(daemon, "both", "alpha beta")
    await add(daemon, "other", "gamma beta")
    assert len(await found(daemon, "alpha", maxTokens=65, type="episodic")) == 2
    assert await found(daemon, "alpha", maxTokens=1, type="factual") == ["both"]
    monkeypatch.setattr(words, "COMMON_FROM_ROWS", 5)
    assert await found(daemon, "alpha beta", limit=3) == ["both", "other", "n11"]


async def test_clearing_takes_the_text_off_the_disk(daemon):
    for number in range(60):
        await add(daemon, f"k{number % 55}", f"zebrafish{number} " * 400)
    daemon.clock.advance(7200)
    await add(daemon, "kept", "aardvark")
    assert b"zebrafish" in daemon.stored_bytes()
    assert (await daemon.tool("memory_clear", olderThan="1h"))["data"]["deletedCount"] == 55
    assert b"ebrafish" not in daemon.stored_bytes() and await found(daemon, "aardvark") == ["kept"]


@pytest.mark.parametrize(
    ("path", "field"), [("chat/completions", "messages"), ("messages", "messages"), ("responses", "input")]
)
async def test_what_recall_has_sent_once_it_sends_again(daemon, path, field):
    provider, _ = await daemon.pair()

    async def sent(*texts, **headers):
        turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        body = {"model": "c", field: turns, **({"max_tokens": 9} if path == "messages" else {})}
        assert (await daemon.http.post(f"/v1/{path}", json=body, headers=headers)).is_success
        return [json.dumps(each) for each in provider.received[-1].body["messages"]]

    await add(daemon, "db", "The database is Postgres")
    assert "Postgres" not in str(await sent("Which database?"))
    await daemon.api("PATCH", "/settings/memory", {"recall": True})
    [first] = await sent("Which database?")
    await add(daemon, "port", "The database port is 5433")
    again, _, new = await sent("Which database?", "That one", "And the database port?")
    assert again == first and "Postgres" in first and "5433" in new and "Postgres" not in new
    assert "Postgres" not in str(await sent("Which database?", **{"x-omniroute-no-memory": "true"}))
    assert "Postgres" not in str(await sent("Which database?", authorization=f"Bearer {await daemon.key('*')}"))
    await daemon.tool("memory_clear")
    assert "Postgres" not in str(await sent("Which database?", "That one", "And the database port?"))
