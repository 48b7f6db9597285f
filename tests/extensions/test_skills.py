import json

import pytest

from omniroute.extensions.skills.definition import within
from tests.support.daemon import until
from tests.support.extensions import approved_skill, has_ended, skill_folder
from tests.support.mcp import checked, official_client
from tests.support.services import page, refused, serve, set_up, web_service


async def run(daemon, skill, **given):
    return await daemon.tool("skills_execute", skillName=skill, input=given)


async def test_built_ins_are_off_until_enabled_and_each_key_has_its_own(daemon):
    await daemon.enable_mcp()
    await daemon.tool("skills_enable", skillId="file_read", enabled=True)
    async with official_client(daemon, await daemon.key("read:skills", "write:skills", "execute:skills")) as client:
        note = {"path": "a/b.txt", "content": "private words"}
        assert "disabled" in await refused(client, "omniroute_skills_execute", skillName="file_write", input=note)
        for skill in (await checked(client, "skills_list", apiKeyId="owner", enabled=False))["skills"]:
            await checked(client, "skills_enable", skillId=skill["id"], enabled=True)
        assert (await client.call_tool("skill_file_write", note)).structured_content["bytes"] == 13
        assert "private words" in (await client.call_tool("skill_file_read", {"path": "a/b.txt"})).content[0].text
        assert "no .." in await refused(client, "skill_file_read", path="../owner/x")
        assert "'content' is a required" in await refused(client, "skill_file_write", path="x")
        assert "execute:search" in await refused(client, "skill_web_search", query="x")
        listed = {each.name: each for each in (await client.list_tools()).tools}
        assert listed["skill_file_read"].input_schema["required"] == ["path"]
        runs = (await checked(client, "skills_executions"))["executions"]
        assert [each["status"] for each in runs] == ["error", "success", "success"]
    assert "No such file" in (await run(daemon, "file_read", path="a/b.txt"))["error"]
    assert daemon.stored_bytes().count(b"private words") == 1
    assert len(await daemon.audit(tool="skill_file_write")) == 2
    await daemon.api("PATCH", "/settings", {"skillsEnabled": False})
    assert (await daemon.http.post("/api/tools/skill_file_read", json={"path": "x"})).status_code == 404


async def test_the_workspace_follows_no_link(daemon, tmp_path):
    await daemon.tool("skills_enable", skillId="file_write", enabled=True)
    await run(daemon, "file_write", path="x", content="")
    (daemon.folder.workspaces / "owner/out").symlink_to(tmp_path)
    assert "link" in (await run(daemon, "file_write", path="out/x", content=""))["error"]
    assert not (tmp_path / "x").exists()


async def test_requests_and_searches(daemon):
    server = await serve(daemon, page("moved", 302, location="/elsewhere"))
    await set_up(daemon, "exa-search", web_service("exa-search"))
    for skill in ("http_request", "web_search"):
        await daemon.tool("skills_enable", skillId=skill, enabled=True)
    request = {"url": server.origin, "method": "PUT", "body": {"a": 1}, "headers": {"Cookie": "c", "X-A": "b"}}
    assert "private" in (await run(daemon, "http_request", **request))["error"]
    await daemon.api("PATCH", "/settings/fetch", {"allowedHosts": [server.origin.removeprefix("http://")]})
    assert "one line" in (await run(daemon, "http_request", url=server.origin, headers={"a": "b\r\nc: d"}))["error"]
    output = (await run(daemon, "http_request", **request))["output"]
    [sent] = server.received
    assert (output["status"], output["body"], output["droppedHeaders"]) == (302, "moved", ["cookie"])
    assert (sent.method, sent.body, sent.headers["x-a"], "cookie" in sent.headers) == ("PUT", {"a": 1}, "b", False)
    assert len((await run(daemon, "web_search", query="x", max_results=1))["output"]["results"]) == 1


async def test_a_command_from_the_command_line(daemon, shell, tmp_path):
    schema = {"input": {"properties": {"text": {"type": "string", "pattern": "^(a+)+$"}}}}
    await shell.run("skills", "add", str(skill_folder(tmp_path, "cat", schema=schema)))
    assert "awaits the owner's approval" in await shell.run("skills", "run", "job", status=1)
    [waiting] = await shell.json("approvals", "list")
    await shell.run("approvals", "approve", waiting["sha256"])
    await daemon.restart()
    assert json.loads(await shell.run("skills", "run", "job", '{"text": "aa"}')) == {"text": "aa"}
    assert "input.text" in await shell.run("skills", "run", "job", json.dumps({"text": "a" * 99 + "b"}), status=1)
    await shell.run("skills", "remove", "job")
    assert list(daemon.folder.installed.glob("*/*")) == []


async def test_versions_failures_and_deadlines(daemon, tmp_path):
    scripts = {
        "1.2.0": "#!/usr/bin/env bash\nsleep 60 & a=(old); echo $a",
        "1.10.0": "echo why >&2; exit 3",
        "2.0.0": f"sleep 60 & echo $! >{tmp_path}/pid; wait",
    }
    for version, script in scripts.items():
        folder = skill_folder(tmp_path, script, version=version, timeoutMs=500 if "sleep" in script else 9000)
        await approved_skill(daemon, folder)
    assert (await run(daemon, "job@~1.2.0", unread="x" * 10**6))["output"] == {"text": "old\n"}
    assert (await run(daemon, "job@^1.0.0"))["error"] == "It ended with status 3. why"
    assert (await run(daemon, "job"))["status"] == "timeout"
    await until(lambda: has_ended(tmp_path / "pid"))
    await daemon.tool("skills_enable", skillId="job@2.0.0", enabled=False)
    await daemon.api("POST", "/skills", {"path": str(skill_folder(tmp_path, "echo unapproved", version="3.0.0"))})
    assert (await run(daemon, "job"))["skill"] == "job@1.10.0"
    assert (await daemon.tool("skills_executions"))["count"] == 4


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ({"name": "file_read"}, "built-in"),
        ({"command": []}, "command"),
        ({"command": ["rnu.sh"]}, "neither a file"),
        ({"script": "echo\r\n"}, "Windows line ends"),
        ({"schema": {"input": {"type": "text"}}}, "schema.input.type"),
        ({"timeout": 5}, "timeout: is not a known field"),
    ],
)
async def test_a_bad_skill_is_refused_and_leaves_nothing(daemon, tmp_path, definition, words):
    refusal = await daemon.http.post(
        "/api/skills", json={"path": str(skill_folder(tmp_path, **{"script": ""} | definition))}
    )
    assert refusal.status_code == 400 and words in refusal.text
    assert list(daemon.folder.installed.glob("*/*")) == (await daemon.api("GET", "/approvals"))["approvals"] == []


def test_version_ranges():
    versions = ["0.1.0", "0.1.5", "0.2.0", "1.0.0", "1.9.0", "2.0.0"]
    expected = {"^0.1.0": [0, 1], "^1.0.0": [3, 4], "~1.0.0": [3], ">1.9.0": [5], "<=0.1.5": [0, 1], "0.2.0": [2]}
    assert {it: [n for n, version in enumerate(versions) if within(version, it)] for it in expected} == expected
