"""The doctor, on folders and daemons that are really out of order."""

import shutil
import socket
import sqlite3
from contextlib import closing
from types import SimpleNamespace

from omniroute.cli.doctor import machine
from tests.support.provider import error


async def findings(shell, *options, status=0, **environ):
    found = await shell.json("doctor", *options, status=status, **environ)
    assert all(each["cure"] for each in found["findings"] if each["level"] != "ok")
    return [f"{each['level']} {each['message']} {each['cure']}" for each in found["findings"] if each["level"] != "ok"]


async def test_with_no_daemon_it_makes_nothing_and_finds_a_taken_port_and_the_original(shell, tmp_path):
    (tmp_path / ".omniroute").mkdir()
    (tmp_path / ".omniroute/storage.sqlite").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        absent, port, original = await findings(shell, status=1, OMNIROUTE_PORT=str(taken.getsockname()[1]))
    assert absent.startswith("note It is not running") and port.startswith("broken Cannot listen")
    assert original.endswith("omniroute import") and not shell.folder.root.exists()


async def test_it_says_why_a_daemon_cannot_start(daemon, monkeypatch):
    await daemon.provider("a")
    await daemon.stop()
    folder = daemon.folder

    def store():
        (found,) = machine.store(folder, every_page=True)
        return f"{found.level} {found.message}"

    assert store().startswith("ok")
    folder.secret_key.write_text("00" * 32)
    assert "missing or wrong" in store()
    folder.secret_key.unlink()
    assert "missing or wrong" in store() and not folder.secret_key.exists()
    with closing(sqlite3.connect(folder.store)) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert store().startswith("broken A newer version")
    folder.store.write_text("Somebody's notes, not a database at all")
    assert "not a database" in store()

    folder.owner_token.chmod(0o644)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    exposed, disk = machine.permissions(folder)
    assert (exposed.cure, disk.level) == (f"chmod 600 {folder.owner_token}", "broken")


async def test_a_sound_set_up_passes_and_each_fault_is_named_without_calling_a_provider(daemon, shell, tmp_path):
    first, second = await daemon.pair()
    await shell.run("connect", "codex", "--write")
    asked = len(first.received) + len(second.received)
    assert await findings(shell) == []
    assert len(first.received) + len(second.received) == asked

    first.script.append(error(401))
    await daemon.chat()
    await daemon.combo("half", "b/unpriced", "gone/m")
    await daemon.combo("empty", "gone/m")
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 5})
    await daemon.api("DELETE", "/keys/codex")
    settings = tmp_path / ".codex/config.toml"
    settings.write_text("\ufeff" + settings.read_text().replace(f":{daemon.port}/", ":1/"), newline="\r\n")
    found = await findings(shell, status=1)
    expected = (
        "broken The key a:default was refused",
        "warning half: Not set up",
        "broken No member of empty",
        "warning b/unpriced has no price",
        "broken codex points at 127.0.0.1:1,",
        "broken codex has a key that is revoked",
    )
    assert len(found) == len(expected) and all(map(str.startswith, found, expected)), found
