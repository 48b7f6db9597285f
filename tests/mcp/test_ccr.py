import hashlib
import re

from hypothesis import given
from hypothesis import strategies as st

from omniroute.compression import ccr, excerpts
from omniroute.compression.ccr import Block, Shelves
from tests.support.mcp import checked, official_client

TEXT = "one\r\nERROR 🙂\r\nthree\r\nERROR 🙂\r\n"


async def test_a_text_is_stored_read_in_every_mode_and_kept_from_other_keys(daemon):
    await daemon.enable_mcp()
    async with official_client(daemon) as client, official_client(daemon, await daemon.key("*")) as other:
        stored = await checked(client, "ccr_store", content=TEXT, ttlSeconds="60")
        key = hashlib.sha256(TEXT.encode()).hexdigest()[:24]
        assert stored["reference"]["marker"] == f"[CCR retrieve hash={key} chars={len(TEXT) + 2}]"
        for query, content in [
            ({}, TEXT),
            ({"mode": "head", "n": 1}, "one\r"),
            ({"mode": "tail", "n": 1}, "ERROR 🙂\r\n"),
            ({"mode": "lines", "start": 3, "end": 3}, "three\r"),
            ({"mode": "lines", "start": 10**30, "end": 10**31}, ""),
            ({"mode": "grep", "pattern": "^ERROR .$"}, "ERROR 🙂\nERROR 🙂"),
            ({"mode": "grep", "pattern": "ERROR", "unique": True}, "ERROR 🙂"),
            ({"mode": "stats"}, '{"lines":5,"chars":32,"bytes":36}'),
        ]:
            assert (await checked(client, "ccr_retrieve", hash=key.upper(), **query))["content"] == content
        for query in [{"mode": "head"}, {"mode": "lines", "start": 2, "end": 1}, {"mode": "grep", "pattern": "(?=a"}]:
            assert "error" in await checked(client, "ccr_retrieve", hash=key, **query)
        assert (await checked(other, "ccr_retrieve", hash=key))["found"] is False
        assert await checked(other, "ccr_delete", hash=key) == {"deleted": False}
        assert (await checked(client, "ccr_inspect", hash=key))["metadata"]["retrievalCount"] == 11
        await checked(client, "ccr_store", content="newer")
        page = await checked(client, "ccr_list", limit=1, offset=1)
        assert (page["entries"][0]["metadata"]["hash"], page["total"], page["hasMore"]) == (key, 2, False)
        daemon.clock.advance(61)
        stats = await checked(client, "ccr_stats")
        assert (stats["entries"], stats["bytes"], stats["lifecycle"]["expiredEvictions"]) == (1, 5, 1)


async def test_a_large_block_is_read_in_pieces_and_no_pattern_backtracks(daemon):
    text = "a" * 1_000_001 + "é" * 300_000
    key = (await daemon.tool("ccr_store", content=text))["reference"]["hash"]
    assert (await daemon.tool("ccr_retrieve", hash=key))["tooLargeForFull"]
    assert (await daemon.tool("ccr_retrieve", hash=key, mode="grep", pattern="(a+)+$"))["content"] == ""
    pieces, piece = [], {"nextOffset": 0}
    while "nextOffset" in piece:
        piece = await daemon.tool("ccr_retrieve", hash=key, mode="head", n=1, offset=piece["nextOffset"])
        pieces.append(piece["content"])
    assert "".join(pieces) == text
    refused = await daemon.http.post("/api/tools/ccr_store", json={"content": "é" * (1 << 20) + "a"})
    assert "2 MiB" in refused.json()["error"]["message"]


@given(st.text("ab \n"), st.sampled_from(["a", "^a", "b$", "^$", "a*", r"a\s+b", "[^a]b", "a|^b"]))
def test_grep_finds_the_lines_that_a_line_by_line_search_would(text, pattern):
    expected = {n: line.encode() for n, line in enumerate(text.splitlines(), 1) if re.search(pattern, line)}
    assert excerpts.grep(text.encode(), pattern) == (expected, False)


def test_eviction_takes_the_callers_own_least_recently_used_block_first(monkeypatch):
    monkeypatch.setattr(ccr, "MAX_CALLER_BYTES", 6)
    monkeypatch.setattr(ccr, "MAX_TOTAL_BYTES", 8)
    shelves = Shelves()

    def put(owner, text):
        return shelves.put(owner, Block.of(text, "text/plain", "mcp", 0, 60))

    def held(owner):
        return [block.content.decode() for block in shelves.holding(owner).blocks.values()]

    put("bob", "b1"), (first := put("ann", "a1")), put("ann", "a2"), put("ann", "a3")
    shelves.retrieve("ann", first.hash, 1)
    put("ann", "a4")
    assert (held("bob"), held("ann")) == (["b1"], ["a3", "a1", "a4"])
    put("cy", "c1")
    assert (held("bob"), held("cy"), shelves.holding("bob").losses["capacity"]) == ([], ["c1"], 1)
