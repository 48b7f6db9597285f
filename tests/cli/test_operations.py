"""The service, completion, progress, logs, metrics and the menu."""

import json
import logging
import os
import plistlib
import re
import subprocess
import sys
import time

import pytest
import trio

from omniroute.cli import daemon_output, progress
from omniroute.cli.commands import omniroute
from omniroute.cli.service_files import systemd_unit
from omniroute.gateway.narrator import narrate
from tests.support.daemon import until
from tests.support.processes import COMMAND
from tests.support.provider import error


def test_help_loads_no_command_and_every_entry_leads_to_one():
    code = "import sys; from omniroute.cli.commands import omniroute as o; o(['-h'], standalone_mode=False); "
    code += "print('omniroute.cli.providers' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Getting started:\n  serve" in output and output.endswith("False\n")
    assert all(command.name == name for name, command in omniroute.commands.items())


def test_a_unit_keeps_odd_paths_whole():
    unit = systemd_unit(["/my 100%/python", "-m", "omniroute"], {"DATA_DIR": '/a "b" %h\\$X'})
    assert 'ExecStart="/my 100%%/python" -m omniroute\nEnvironment="DATA_DIR=/a \\x22b\\x22 %%h\\x5c$X"\n' in unit
    assert "Restart=on-failure" in unit


@pytest.mark.parametrize(
    ("manager", "program", "file"),
    [
        ("systemd", "systemctl", ".config/systemd/user/omniroute.service"),
        ("launchd", "launchctl", "Library/LaunchAgents/omniroute.plist"),
    ],
)
async def test_a_service_is_installed_without_secrets_and_removed(shell, tmp_path, manager, program, file):
    stand_in, file = tmp_path / program, tmp_path / file
    stand_in.write_text('#!/bin/sh\necho "$@" >> "$HOME/calls"\necho "SubState=running state = running"\n')
    stand_in.chmod(0o700)
    shell.environ |= {"PATH": str(tmp_path), "GROQ_API_KEY": "hidden", "HTTPS_PROXY": "http://me:hidden@127.0.0.1:1"}
    await shell.run("service", "install", "--manager", manager, "--port", "4321")
    text = file.read_text()
    assert "hidden" not in text and "4321" in text and str(shell.folder.root) in text
    assert manager == "systemd" or plistlib.loads(text.encode())["KeepAlive"] == {"SuccessfulExit": False}
    assert (await shell.json("service", "status", "--manager", manager))["running"]
    await shell.run("service", "uninstall", "--manager", manager)
    assert re.search("(enable|bootstrap).*(disable|bootout)", (tmp_path / "calls").read_text(), re.DOTALL)
    assert not file.exists()


async def test_a_service_gives_way_with_success_so_that_it_is_not_tried_again(shell):
    async with shell.spawn("serve") as serve:
        await serve.line()
        await shell.run("serve", "--started-by", "service")
        assert shell.daemon["pid"] == serve.process.pid


async def test_bash_completes_names_and_starts_no_daemon(daemon, shell, tmp_path):
    async def offered(line, **environ):
        script = f"""eval "$({COMMAND} completion bash)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
                     _omniroute_completion {COMMAND}; echo "${{COMPREPLY[@]}}" """
        done = await trio.run_process(["bash", "-c", script], env=shell.environ | environ, capture_stdout=True)
        return done.stdout.decode().split()

    await daemon.key("*", name="laptop")
    odd = await daemon.api("POST", "/keys", {"name": "my $(key)"})
    assert await offered("omniroute keys remove ''") == [odd["id"], "laptop"]
    assert await offered("omniroute keys remove ''", DATA_DIR=str(tmp_path / "none")) == []
    assert not (tmp_path / "none").exists()


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_S", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.waiting("Checking"):
        time.sleep(0.02)
    assert capsys.readouterr().err == ""
    screen, terminal = os.openpty()
    with open(terminal, "w") as stderr, open(screen, "rb", buffering=0) as shown, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with progress.waiting("Checking", steps=4) as advance:
            advance()
            while b"Checking [#####---------------] 1/4" not in shown.read(4096):
                pass
        with progress.waiting("Elsewhere", poll=lambda: (2, 4)):
            while b"Elsewhere [##########----------] 2/4" not in shown.read(4096):
                pass


async def test_each_outcome_is_a_line_with_no_content(daemon, caplog):
    await daemon.pair(error(500, "a private word"))
    caplog.set_level(logging.INFO, "omniroute")
    async with trio.open_nursery() as nursery:
        await nursery.start(narrate, daemon.running.providers._log)
        response = await daemon.chat()
        await until(lambda: "request ended" in caplog.text)
        nursery.cancel_scope.cancel()
    breaker, request = (json.loads(daemon_output.Lines(as_json=True).format(each)) for each in caplog.records)
    assert (breaker["provider"], breaker["failures"]) == ("a", 1)
    assert (request["requestId"], request["provider"], request["fellBack"]) == (
        response.headers["x-request-id"],
        "b",
        True,
    )
    assert "private" not in json.dumps([breaker, request])


@pytest.mark.parametrize("as_json", [False, True])
def test_lines_leave_out_secrets_and_what_exceptions_and_libraries_quote(as_json):
    lines = daemon_output.Lines(as_json=as_json)
    lines.scrub = lambda text: text.replace('sec"ret', "[redacted]")
    failure = ExceptionGroup("prompt", [KeyError("prompt")])
    ours = {"name": "omniroute.x", "msg": 'sec"ret\nsk-omni-abc', "exc_info": (None, failure, None)}
    text = lines.format(logging.makeLogRecord(ours | {"fields": {"model": 'sec"ret'}}))
    text += lines.format(logging.makeLogRecord({"name": "mcp", "msg": "cannot parse prompt"}))
    assert text.count("[redacted]") == 3 and "KeyError" in text and "prompt" not in text


def test_the_output_file_stays_bounded_while_it_is_open(tmp_path):
    file = tmp_path / "daemon.log"
    with file.open("ab", buffering=0) as output:
        for number in range(50):
            daemon_output.trim(file)
            output.write(b"%099999d\n" % number)
    kept = (tmp_path / "daemon.log.1").read_bytes() + file.read_bytes()
    assert [int(line[-2:]) for line in kept.split()] == list(range(33, 50))


async def test_metrics_count_across_hours_and_restarts_and_escape_labels(daemon):
    async def samples():
        text = (await daemon.http.get("/metrics")).text
        pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        assert len(dict(pairs)) == len(pairs) and "sk-" not in text
        return {name.removeprefix("omniroute_"): float(value) for name, value in pairs}

    await daemon.pair()
    keys = [await daemon.key("*", name='a"b\\', usageLimitEnabled=True, dailyUsageLimitUsd=2) for _ in range(2)]
    served = 'requests_total{combo="c",provider="a",model="m"}'
    for count, hours in enumerate((3, 3, -24, 0), 1):
        await daemon.chat()
        assert (await samples())[served] == count
        daemon.clock.advance(hours * 3600)
    await daemon.tool("list_combos")
    await daemon.restart()
    found = await samples()
    assert (found[served], found['tool_calls_total{tool="omniroute_list_combos",outcome="ok"}']) == (4, 1)
    assert found[served.replace("requests", "cost_usd")] == (await daemon.api("GET", "/usage"))["total"]["cost"]
    assert found[r'budget_limit_usd{key="a\"b\\ (2)",budget="daily"}'] == 2
    assert (found['breaker_state{provider="a",state="closed"}'], found["storage_fault"]) == (1, 0)
    assert (await daemon.client(keys[0]).get("/metrics")).status_code == 403


async def test_the_original_is_mentioned_at_a_first_start_and_not_once_something_is_set_up(shell):
    shell.folder.root.mkdir()
    (shell.folder.root / "storage.sqlite").touch()
    assert "`omniroute import`" in await shell.run("combos", "remove", "none", status=1)
    await shell.run("combos", "create", "main", "a/m")
    async with shell.spawn("serve") as serve:
        while "omniroute dashboard" not in await serve.line():
            assert serve.process.returncode is None
        await shell.run("stop")
        assert [await serve.line(), await serve.line()] == ["", ""]
