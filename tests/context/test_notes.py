"""Notion and Obsidian."""

import ssl

import pytest
import trustme

from tests.support.mcp import checked, official_client
from tests.support.services import TOKEN, Notion, Obsidian, refused, set_up


def certified(context=None):
    trustme.CA().issue_cert("localhost").configure_cert(context := context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    return context


async def test_every_notion_tool(daemon):
    await daemon.enable_mcp()
    async with official_client(daemon) as client:
        assert "omniroute sources set notion --token-env" in await refused(client, "notion_search", query="a")
        await set_up(daemon, "notion", notion := Notion())
        assert [each["object"] for each in (await checked(client, "notion_search", query="a"))["results"]] == [
            "page",
            "data_source",
        ]
        assert (await checked(client, "notion_get_page", pageId=f"https://www.notion.so/Plan-{Notion.PAGE}?v=1"))[
            "id"
        ] == Notion.PAGE
        first = await checked(client, "notion_list_block_children", blockId=Notion.PAGE, pageSize=100)
        rest = await checked(
            client, "notion_list_block_children", blockId=Notion.PAGE, startCursor=first["next_cursor"]
        )
        assert first["results"] + rest["results"] == notion.blocks
        for id in (Notion.DATABASE, Notion.SOURCE):
            assert "Done" in (await checked(client, "notion_get_database", databaseId=id))["properties"]
            assert (
                len((await checked(client, "notion_query_database", databaseId=id, filter='{"and": []}'))["results"])
                == 1
            )
        assert f"{Notion.SOURCE} (Tasks)" in await refused(client, "notion_query_database", databaseId=Notion.SPLIT)
        await checked(client, "notion_append_blocks", blockId=Notion.PAGE, children=[{"a": None}], after=f"{0:032x}")
        assert "None was added" in await refused(
            client, "notion_append_blocks", blockId=Notion.PAGE, children=[{}] * 101
        )
        assert notion.blocks[1] == {"a": None} and len(notion.blocks) == 121
        assert "object_not_found" in await refused(client, "notion_get_page", pageId=Notion.ABSENT)
        assert "32 hex digits" in await refused(client, "notion_get_page", pageId="../users")


async def test_only_what_is_safe_is_repeated(daemon):
    server = await set_up(daemon, "notion", Notion())
    append = {"blockId": Notion.PAGE, "children": [{}]}
    server.script += [Notion.error(503, "service_unavailable")]
    await daemon.tool("notion_get_page", pageId=Notion.PAGE)
    server.script += [Notion.error(429, "rate_limited", **{"retry-after": "0"})]
    await daemon.tool("notion_append_blocks", **append)
    server.script += [
        Notion.error(503, "service_unavailable"),
        Notion.error(429, "rate_limited", **{"retry-after": "60"}),
    ]
    assert "may have been made" in (await daemon.http.post("/api/tools/notion_append_blocks", json=append)).text
    assert "again in 60 s" in (await daemon.http.post("/api/tools/notion_search", json={"query": "a"})).text
    assert len(server.received) == 6


async def test_a_token_is_tried_sealed_and_never_sent_to_a_new_server(daemon):
    await set_up(daemon, "notion", Notion())
    for change, problem in [
        ({"token": "a-wrong-token"}, "401"),
        ({"baseUrl": "http://127.0.0.1:9"}, "given again"),
        ({"tokn": 1}, "tokn"),
    ]:
        assert problem in (await daemon.http.post("/api/settings/notion", json=change)).text
    await daemon.restart()
    await daemon.tool("notion_search", query="a")
    shown = await daemon.api("GET", "/settings/sources")
    assert TOKEN not in str(shown) and TOKEN.encode() not in daemon.stored_bytes()
    assert (await daemon.api("DELETE", "/settings/notion")).items() >= {"connected": False, "hasToken": False}.items()


@pytest.mark.parametrize("version", ["4.1.7", "5.1.0"])
async def test_every_tool_of_the_obsidian_plugin(daemon, version):
    await daemon.enable_mcp()
    await set_up(daemon, "obsidian", vault := Obsidian(version), certified())
    path = "Ideas/café #1?.md"
    async with official_client(daemon) as client:

        async def call(name, **arguments):
            return await checked(client, f"obsidian_{name}", **arguments)

        assert (await call("check_status"))["authenticated"]
        await call("write_note", path=path, content="é\r\n")
        await call("append_note", path=path, content="a & b")
        assert (await call("read_note", path=path))["content"] == "é\r\na & b"
        assert (await call("read_note", path=path, targetType="heading", target="A/1::Bé"))[
            "content"
        ] == "under A/1, Bé"
        assert [(await call("list_vault", path=each))["files"] for each in ("", "Ideas/")] == [
            ["Ideas/"],
            ["café #1?.md"],
        ]
        assert (await call("search_simple", query="a & b"))["results"] == [{"filename": path}]
        assert (await call("search_structured", jsonLogic={"var": "tags"}))["results"][0]["result"] == {"var": "tags"}
        assert await call("get_document_map", path=path) == {"view": "document-map+json"}
        assert await call("get_note_metadata", path=path) == {"view": "note+json"}
        assert await call("get_active_file") == {"path": "café.md", "content": "open"}
        assert await call("get_tags") | await call("list_commands") == {"tags": [], "commands": []}
        await call("append_note", path=path, content="x", targetType="heading", target="A::Bé")
        await call(
            "patch_note", path=path, operation="replace", targetType="frontmatter", target="tags", content='["a"]'
        )
        await call("patch_note", path=path, operation="prepend", targetType="block", target="^id", content="y")
        assert vault.patches == [("append", "A::Bé", "x"), ("replace", "tags", ["a"]), ("prepend", "id", "y")]
        await call("execute_command", commandId="editor:save")
        await call("open_file", path="b.md")
        assert vault.actions == [["editor:save", ""], ["b.md"]]
        await call("move_note", path=path, destination="Old/é.md")
        await call("delete_note", path="Old/é.md")
        assert "404" in await refused(client, "obsidian_read_note", path=path) and not vault.notes
        if version < "5":
            assert (await call("get_periodic_note", period="daily", year=2027, month=1, day=4))[
                "content"
            ] == "daily 2027 1 4"
        else:
            assert "extension" in await refused(client, "obsidian_get_periodic_note", period="daily")
        for bad in ("../commands/x", "/etc/passwd", "a\\..\\b", ".obsidian/plugins/x/main.js"):
            assert "path: " in await refused(client, "obsidian_write_note", path=bad, content="x")


async def test_another_certificate_gets_no_request_until_it_is_pinned(daemon):
    server = await set_up(daemon, "obsidian", Obsidian("5.1.0"), context := certified())
    assert "not the API key" in (await daemon.http.post("/api/settings/obsidian", json={"token": "a-wrong-key"})).text
    server.received.clear()
    certified(context)
    assert "certificateSha256=null" in (await daemon.http.post("/api/tools/obsidian_get_tags")).text
    assert not server.received
    await daemon.api("PATCH", "/settings/obsidian", {"certificateSha256": None})
    assert await daemon.tool("obsidian_get_tags") == {"tags": []}
