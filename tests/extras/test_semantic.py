"""With the real embedding model, which the first run downloads."""

import pytest

from tests.support.daemon import until

pytestmark = pytest.mark.timeout(180)


async def test_memories_and_files_are_found_by_meaning(daemon, tmp_path):
    (root := tmp_path / "docs").mkdir()
    for name, text in {"a": "My dog is a beagle named Biscuit.", "b": "Invoices are due in thirty days."}.items():
        await daemon.tool("memory_add", type="factual", key=name, content=text)
        (root / f"{name}.md").write_text(text)
    await daemon.api("POST", "/settings/local-corpus", {"rootPath": str(root)})

    async def remembered():
        return [each["key"] for each in (await daemon.tool("memory_search", query="pet puppy"))["data"]["memories"]]

    async def files():
        return [
            each["relativePath"]
            for each in (await daemon.tool("local_corpus_search", query="bill payment deadline"))["results"]
        ]

    for _ in range(2):
        assert (await until(remembered), await until(files)) == (["a"], ["b.md"])
        await daemon.restart()
    await daemon.api("PATCH", "/settings/semantic", {"model": str(root)})

    async def problem():
        return (await daemon.api("GET", "/settings/semantic"))["problem"]

    assert "cannot be loaded" in await until(problem) and await remembered() == []


async def test_a_similar_question_is_answered_from_the_cache_but_not_one_with_another_number(daemon):
    await daemon.provider("a")
    await daemon.combo("c", "a/m", config={"similarityThreshold": 0.9})
    await daemon.api("PATCH", "/settings/semantic", {})

    async def loaded():
        return (await daemon.api("GET", "/settings/semantic"))["loaded"]

    async def ask(text, key=None):
        return (await daemon.chat(messages=[{"role": "user", "content": text}], key=key)).headers["x-omniroute-cache"]

    await until(loaded)
    assert await ask("What are the 3 largest cities in France?") == "MISS"
    assert await ask("Which are the 3 biggest cities of France?") == "HIT"
    assert await ask("What are the 4 largest cities in France?") == "MISS"
    assert await ask("What are the 3 largest cities in Japan?") == "MISS"
    assert await ask("Which are the 3 biggest cities of France?", await daemon.key("*")) == "MISS"
