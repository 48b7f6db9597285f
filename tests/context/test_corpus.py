import os

import pytest

from omniroute.context import corpus_index
from tests.support.daemon import until
from tests.support.mcp import checked, official_client
from tests.support.services import refused


@pytest.fixture
async def root(daemon, tmp_path):
    (root := tmp_path / "docs").mkdir()
    await daemon.enable_mcp()
    await daemon.api("POST", "/settings/local-corpus", {"rootPath": str(root)})
    return root


async def found(daemon, query, refresh=True):
    return [
        each["relativePath"]
        for each in (await daemon.tool("local_corpus_search", query=query, refresh=refresh))["results"]
    ]


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
async def test_a_file_has_true_line_numbers_however_it_was_saved(daemon, root, encoding, ending):
    lines = [f"line {number}\f of\u2028filler" for number in range(1, 901)]
    lines[699] = "Crème brûlée 食谱"
    (root / "a.md").write_bytes((ending.join(lines) + ending).encode(encoding))
    async with official_client(daemon) as client:
        [hit] = (await checked(client, "local_corpus_search", query="creme 食谱", refresh=True))["results"]
        assert (
            hit["snippet"].split("\n") == lines[hit["startLine"] - 1 : hit["endLine"]] and lines[699] in hit["snippet"]
        )
        assert "line 900" in await refused(client, "local_corpus_read", relativePath="a.md", startLine=901)
        read = await checked(client, "local_corpus_read", relativePath="a.md")
        assert (read["content"].split("\n"), read["totalLines"], read["truncated"]) == (lines[:400], 900, True)


async def test_nothing_outside_or_excluded_is_read_and_a_skipped_file_has_its_reason(daemon, root, tmp_path):
    (tmp_path / "outside.md").write_text("needle")
    (root / "Secrets").mkdir()
    files = {"ok.md": b"needle", "Secrets/a.md": b"needle", "a.pem": b"needle", "old.txt": b"a\ncaf\xe9 needle"}
    files |= {
        "wide.txt": "needle".encode("utf-16"),
        "big.log": b"needle " * 200_000,
        os.fsdecode(b"\xff.md"): b"needle",
    }
    for name, content in files.items():
        (root / name).write_bytes(content)
    (root / "link.md").symlink_to(tmp_path / "outside.md")
    (root / "up").symlink_to(tmp_path)
    os.mkfifo(root / "pipe.md")
    assert await found(daemon, "needle") == ["ok.md"]
    async with official_client(daemon) as client:
        for path in (
            "../outside.md",
            str(tmp_path / "outside.md"),
            "link.md",
            "up/outside.md",
            "Secrets/a.md",
            "a.pem",
            "pipe.md",
        ):
            assert "relativePath" in await refused(client, "local_corpus_read", relativePath=path)
        status = await checked(client, "local_corpus_status")
    reasons = {each["relativePath"]: each["reason"] for each in status["skipped"]}
    assert (
        reasons["old.txt"] == "line 2 is not UTF-8"
        and "UTF-16" in reasons["wide.txt"]
        and "1 MiB" in reasons["big.log"]
    )
    assert (status["skippedFiles"], status["otherExtensions"][".pem"], status["source"]) == (6, 1, "docs")


async def test_the_index_follows_the_folder_and_goes_with_the_setting(daemon, root, monkeypatch):
    (root / "a.md").write_text("authentication")
    (root / "b.md").write_text("zebrafish")
    assert await found(daemon, "auth") == ["a.md"]
    (root / "a.md").write_text("authorisation!")
    (root / "b.md").rename(root / "c.md")
    daemon.clock.advance(31)
    assert (await found(daemon, "authentication", False), await found(daemon, "zebrafish", False)) == ([], ["c.md"])
    monkeypatch.setattr(corpus_index, "MAX_FILES", 1)
    assert (await daemon.tool("local_corpus_search", query="a", refresh=True))["status"]["truncated"]
    monkeypatch.undo()
    assert await found(daemon, "zebrafish") == ["c.md"]
    await daemon.api("DELETE", "/settings/local-corpus")
    await until(lambda: b"zebrafish" not in daemon.stored_bytes())
    async with official_client(daemon) as client:
        assert not (await checked(client, "local_corpus_status"))["configured"]
        assert "omniroute sources set local-corpus rootPath=" in await refused(client, "local_corpus_search", query="a")


async def test_the_data_folder_is_no_part_of_a_corpus_that_holds_it(daemon, shell, tmp_path):
    (tmp_path / "a.md").write_text("startedBy")
    await shell.run("sources", "set", "local-corpus", f"rootPath={tmp_path}")
    assert await found(daemon, "startedBy") == ["a.md"]
