"""Runs the code blocks of the manual's first pages as they are written, with stand-ins for what lies outside."""

import json
import os
import re
import tomllib
from pathlib import Path

import httpx2
import trio
from mcp import Client, StdioServerParameters

from tests.docs.reference import DOCS
from tests.support.processes import COMMAND
from tests.support.provider import Provider, error
from tests.support.vendors import Says, vendor

# A provider with no stand-in stops the script, so no preset's real address is ever stored.
REDIRECT = """
set -eu
omniroute() {
    if [ "$1 ${2-}" = "providers add" ]; then set -- "$@" --base-url "${!3}"; fi
    command omniroute "$@"
}
"""
CLIENTS = ("claude", "codex")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)


class Reader:
    """Somebody at a terminal, whose Anthropic is down and whose OpenAI answers."""

    def __init__(self, shell):
        self.environ = shell.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{shell.environ['PATH']}"}
        self.home = Path(shell.environ["HOME"])

    async def start_providers(self, nursery):
        self.down, self.up = [await nursery.start(Provider().serve) for _ in range(2)]
        self.down.default = error(503)
        self.up.default = lambda received: vendor(_kind(received), Says("From the second provider"))(received)
        self.environ |= {"anthropic": self.down.origin, "openai": self.up.url}

    async def type(self, lines):
        done = await trio.run_process(["bash", "-c", REDIRECT + lines], env=self.environ, capture_stdout=True)
        return done.stdout.decode()

    async def claude(self):
        settings = json.loads((self.home / ".claude/settings.json").read_text())["env"]
        body = {"model": settings["ANTHROPIC_MODEL"], "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
        headers = {"authorization": f"Bearer {settings['ANTHROPIC_AUTH_TOKEN']}"}
        return await _post(f"{settings['ANTHROPIC_BASE_URL']}/v1/messages", headers, body)

    async def codex(self):
        settings = tomllib.loads((self.home / ".codex/config.toml").read_text())
        provider = settings["model_providers"][settings["model_provider"]]
        body = {"model": settings["model"], "input": "Hi"}
        return await _post(f"{provider['base_url']}/responses", provider["http_headers"], body)


def _kind(received):
    return "responses" if received.path.endswith("/responses") else "openai"


async def _post(url, headers, body):
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=20) as client:
        return (await client.post(url, headers=headers, json=body)).text


def test_claude_code_runs_after_five_commands():
    commands = blocks("getting-started.md", "sh")[0].splitlines()
    assert len(commands) <= 5 and commands[-1] == "claude"


async def test_the_pages_work_as_written(shell, nursery, monkeypatch, capsys):
    reader, printed, clients_run = Reader(shell), "", []
    await reader.start_providers(nursery)
    for block in blocks("getting-started.md", "sh"):
        *lines, last = block.splitlines()
        printed += await reader.type("\n".join(lines) if last in CLIENTS else block + "printenv")
        if last in CLIENTS:
            assert "From the second provider" in await getattr(reader, last)()
            clients_run.append(last)
    assert clients_run == list(CLIENTS)
    assert re.search(r"anthropic/\S+ +failed.*\nopenai/\S+ +chosen", printed)
    assert "omniroute" in json.loads((reader.home / ".cursor/mcp.json").read_text())["mcpServers"]

    monkeypatch.setenv("MY_APP_KEY", re.search("^MY_APP_KEY=(.+)", printed, re.MULTILINE)[1])
    monkeypatch.setenv("no_proxy", "*")
    for block in blocks("getting-started.md", "python"):
        program, addresses = re.subn(r"http://127\.0\.0\.1:20128", shell.daemon["url"], block)
        assert addresses == 1
        await trio.to_thread.run_sync(exec, program, {})
    assert capsys.readouterr().out == "From the second provider\n" * 2

    [server] = [json.loads(block)["mcpServers"]["omniroute"] for block in blocks("getting-started.md", "json")]
    async with Client(StdioServerParameters(**server, env=reader.environ), mode="legacy") as client:
        assert '"main"' in (await client.call_tool("omniroute_list_combos", {})).content[0].text

    printed = await reader.type("".join(blocks("event-log.md", "sh") + blocks("security.md", "sh")))
    assert "No damage found." in printed and "requests.attempt_ended" in printed
