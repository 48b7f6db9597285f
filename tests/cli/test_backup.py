"""`log backup`, `log restore`, `log export` and `log tail`, on real folders."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
import trio

from omniroute.base.folder import Folder, StartupError
from omniroute.cli import backup
from tests.support.daemon import Daemon, background
from tests.support.extensions import active_plugin, plugin_folder


def edit(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"}


async def back_up(daemon, target):
    await trio.to_thread.run_sync(backup.back_up, daemon.folder, target)
    return Folder(target)


async def test_a_backup_made_under_load_restores_everything_and_keeps_what_it_replaces(daemon, shell, tmp_path):
    provider, key = await daemon.provider("a"), await daemon.key("*")
    await daemon.tool("memory_add", type="factual", key="pet", content="The dog is called Rex")
    refusing = "def onRequest(it): return {'blocked': True} if 'veto' in str(it) else None"
    await active_plugin(daemon, plugin_folder(tmp_path, code=refusing))
    (daemon.folder.root / "storage.sqlite").write_text("the original's")
    daemon.folder.workspaces.mkdir(exist_ok=True)
    (daemon.folder.workspaces / "link").symlink_to(tmp_path)
    os.mkfifo(daemon.folder.workspaces / "pipe")

    async def load():
        while True:
            assert (await daemon.chat("a/m")).is_success
            await trio.sleep(0.01)

    await daemon.chat("a/m")
    async with background(load) as loading:
        await shell.run("log", "backup", str(copy := tmp_path / "my #1?" / "backup"))
        loading.cancel_scope.cancel()
    assert not (copy / "storage.sqlite").exists() and (copy / "workspaces/link").is_symlink()
    assert {path.stat().st_mode & 0o077 for path in (copy, *contents(copy))} == {0}

    await daemon.api("DELETE", "/providers/a")
    await daemon.stop()
    replaced = daemon.folder.store.read_bytes()
    await shell.run("log", "restore", str(copy))
    [kept] = daemon.folder.root.glob("replaced-*")
    assert Folder(kept).store.read_bytes() == replaced and (daemon.folder.root / "storage.sqlite").exists()

    await daemon.start()
    spent = await daemon.tool("cost_report", period="month")
    assert spent["totalCost"] == pytest.approx(0.002 * spent["requestCount"], abs=0.002) and spent["totalCost"]
    assert (await daemon.chat("a/m", key=key)).is_success
    assert provider.received[-1].headers["authorization"] == "Bearer sk-secret-of-a"
    assert "Rex" in json.dumps(await daemon.tool("memory_search", query="dog"))
    assert (await daemon.chat("a/m", messages=[{"role": "user", "content": "veto"}])).status_code == 403


async def test_a_backup_never_overwrites_and_a_failure_leaves_nothing(daemon, tmp_path):
    await daemon.provider("a")
    with pytest.raises(StartupError, match="never overwritten"):
        await back_up(daemon, tmp_path)
    with pytest.raises(StartupError, match="inside what is backed up"):
        await back_up(daemon, daemon.folder.workspaces / "copy")
    edit(daemon.folder.store, "UPDATE events SET payload = x'00' WHERE position = 1")
    with pytest.raises(StartupError, match=r"No backup was made: .*data/omniroute.db: event 1 "):
        await back_up(daemon, tmp_path / "copies/first")
    assert not list((tmp_path / "copies").iterdir())


async def test_a_restore_that_is_refused_changes_nothing(daemon, nursery, tmp_path):
    await daemon.provider("a")
    copy = await back_up(daemon, tmp_path / "backup")
    await daemon.stop()
    before, manifest = contents(daemon.folder.root), copy.root / backup.MANIFEST

    async def refused(message):
        with pytest.raises(StartupError, match=message):
            await trio.to_thread.run_sync(backup.restore, daemon.folder, copy)
        assert contents(daemon.folder.root) == before

    lock = backup.try_lock(daemon.folder)
    await refused("omniroute stop")
    lock.release()
    await trio.to_thread.run_sync(backup.restore, Folder(tmp_path / "new"), copy)
    assert (await (await Daemon(nursery, tmp_path / "new").start()).chat("a/m")).is_success

    edit(copy.store, "PRAGMA user_version = 999")
    await refused("backup/omniroute.db is missing or damaged")
    manifest.write_text(json.dumps({"files": backup._hashes(copy)}))
    await refused("backup/omniroute.db is from a newer version")
    copy.secret_key.unlink()
    await refused("omniroute.key is missing or damaged")
    manifest.unlink()
    await refused("not a whole backup")


async def test_export_and_tail_cross_gaps_and_name_a_damaged_event(daemon, shell):
    for number in range(1, 301):
        daemon.clock.ahead_ms = -7_200_000 * (number <= 290)
        await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": number})
    edit(daemon.folder.store, "DELETE FROM events WHERE position BETWEEN 295 AND 299")

    async def positions(*arguments):
        return [json.loads(line)["position"] for line in (await shell.run("log", *arguments)).splitlines()]

    assert await positions("tail", "-n", "3", "--json") == [293, 294, 300]
    assert await positions("export", "--since", "1h") == [291, 292, 293, 294, 300]
    edit(daemon.folder.store, "UPDATE events SET payload = x'00' WHERE position IN (7, 8)")
    *events, first, second, cure = (await shell.run("log", "export", status=1)).splitlines()
    assert [json.loads(line)["data"]["value"] for line in events] == [*range(1, 7), *range(9, 295), 300]
    assert "event 7 " in first and "event 8 " in second and "log restore" in cure
