"""The real Claude Code and Codex, set up by `omniroute connect`, on scripted models."""

import json
import re
import sqlite3
import tomllib
from contextlib import closing
from itertools import count

import pytest

from tests.e2e.outside import run
from tests.support.provider import error
from tests.support.vendors import Says, add_vendor, vendor

SEARCHES = {
    "ToolSearch": {"query": "select:mcp__omniroute__omniroute_list_combos"},
    "tool_search": {"query": "omniroute list combos"},
}
WRITE = "echo written > proof.txt"
MOST_CALLS = 8


class Model:
    """Runs a command, then calls an MCP tool, searching for it if need be, and then says what it has seen."""

    def __init__(self):
        self.ids = count()

    def __call__(self, body):
        offered = re.findall(r'"name": "([\w.-]+)"', json.dumps(body.get("tools", [])))
        history = json.dumps(body.get("messages") or body.get("input") or body["contents"])
        if WRITE not in history:
            shell = next(name for name in ("Bash", "exec_command") if name in offered)
            return self._call(shell, {"command" if shell == "Bash" else "cmd": WRITE})
        if "only-through-mcp" in history:
            return Says("The task is done.")
        for name in offered:
            if name.endswith("omniroute_list_combos"):
                spaces = (
                    tool["name"] for tool in body["tools"] if tool.get("type") == "namespace" and name in str(tool)
                )
                return self._call(name, {}, next(spaces, ""))
        return next(self._call(name, query) for name, query in SEARCHES.items() if name in offered)

    def _call(self, name, arguments, namespace=""):
        if (number := next(self.ids)) == MOST_CALLS:
            return Says("I give up.")
        call = (f"functions.{name[-20:]}:{number}", name, arguments)
        return Says("Working.", [call], thought="Next step", namespace=namespace)


async def set_up(daemon, shell, client, first, second, combo):
    """A combo whose first provider answers once, and then fails."""
    model = Model()
    failing = await add_vendor(daemon, "a", first, vendor(first, model, strict=first != ALIKE[client]))
    failing.default = error(500)
    other = await add_vendor(daemon, "b", second)
    other.default = vendor(second, model, strict=second != ALIKE[client])
    await daemon.combo(combo, "a/m", "b/m")
    await daemon.combo("only-through-mcp", "a/m")
    failing.script.insert(0, error(404))  # For the model list that `connect` asks for.
    await shell.run("connect", client, "--write")
    await daemon.enable_mcp()


async def assert_done(daemon, work, output):
    assert "The task is done." in output and (work / "proof.txt").read_text() == "written\n"
    [row] = await daemon.audit(tool="list_combos")
    assert row["success"] and row["apiKeyId"] != "owner"
    with closing(sqlite3.connect(daemon.folder.store)) as store:
        calls = store.execute("SELECT provider, status FROM attempts ORDER BY position").fetchall()
    assert calls[:3] == [("a", 200), ("a", 500), ("b", 200)]
    assert (await daemon.explain())["summary"] == "b/m answered"  # The conversation stays where it was last answered.


ALIKE = {"claude-code": "anthropic", "codex": "responses"}


@pytest.mark.parametrize(
    ("first", "second", "over_http"),
    [("anthropic", "openai", False), ("openai", "gemini", True), ("responses", "anthropic", False)],
)
async def test_claude_code(daemon, shell, tmp_path, first, second, over_http):
    await set_up(daemon, shell, "claude-code", first, second, "main")
    if over_http:
        key = json.loads((tmp_path / ".claude/settings.json").read_text())["env"]["ANTHROPIC_AUTH_TOKEN"]
        server = {"type": "http", "url": f"{daemon.url}/mcp", "headers": {"Authorization": f"Bearer {key}"}}
        (tmp_path / ".claude.json").write_text(json.dumps({"mcpServers": {"omniroute": server}}))
    (work := tmp_path / "work").mkdir()
    arguments = ["-p", "Do the task", "--allowedTools", "Bash,mcp__omniroute"]
    output = await run("claude", *arguments, home=tmp_path, cwd=work, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
    await assert_done(daemon, work, output)


@pytest.mark.parametrize(
    ("first", "second", "combo", "over_http"),
    [
        ("responses", "openai", "main", False),
        ("openai", "anthropic", "gpt-5.5", True),
        ("gemini", "responses", "main", False),
    ],
)
async def test_codex(daemon, shell, tmp_path, first, second, combo, over_http):
    await set_up(daemon, shell, "codex", first, second, combo)
    settings, environ = tmp_path / ".codex/config.toml", {}
    if over_http:
        environ["KEY"] = tomllib.loads(settings.read_text())["mcp_servers"]["omniroute"]["env"]["OMNIROUTE_API_KEY"]
        server = f'[mcp_servers.omniroute]\nurl = "{daemon.url}/mcp"\nbearer_token_env_var = "KEY"\n'
        settings.write_text(settings.read_text().partition("[mcp_servers")[0] + server)
    (work := tmp_path / "work").mkdir()
    arguments = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Do the task"]
    await assert_done(daemon, work, await run("codex", *arguments, home=tmp_path, cwd=work, **environ))
