"""Files that are not as the daemon left them."""

import json
from random import Random

from omniroute.base.keeper import SNAPSHOT_AFTER_EVENTS


def spoil(daemon, table, position):
    """Flips one bit."""
    [(payload,)] = daemon.sql(f"SELECT payload FROM {table} WHERE position = ?", position)
    daemon.sql(f"UPDATE {table} SET payload = ? WHERE position = ?", payload[:-1] + bytes([payload[-1] ^ 1]), position)


async def damaged_snapshot(daemon):
    await daemon.start()
    await daemon.api("PATCH", "/settings", {"timeZone": "Asia/Tokyo"})
    for number in range(SNAPSHOT_AFTER_EVENTS + 10):
        settings = await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": number})
    await daemon.stop()
    snapshots = daemon.sql("SELECT position FROM snapshots")
    assert snapshots
    for (position,) in snapshots:
        spoil(daemon, "snapshots", position)
    await daemon.start()
    assert await daemon.api("GET", "/settings") == settings
    return {"snapshots damaged": len(snapshots), "events checked afterwards": await daemon.assert_sound()}


async def damaged_event(daemon):
    shell, backup = daemon.shell, str(daemon.folder.root.with_name("backup"))
    await daemon.start()
    await daemon.pair()
    request_id = (await daemon.chat()).headers["x-request-id"]
    await shell.run("log", "backup", backup)
    events = [json.loads(line) for line in (await shell.run("log", "export")).splitlines()]
    of_request = next(each["position"] for each in events if each["data"].get("request_id") == request_id)
    of_combo = next(each["position"] for each in events if each["type"].startswith("combos."))

    said = {}
    for position, command in (
        (of_request, ("log", "verify")),
        (of_request, ("log", "export")),
        (of_request, ("log", "rebuild")),
        (of_request, ("explain", request_id)),
        (of_combo, ("explain", request_id)),
    ):
        spoil(daemon, "events", position)
        words = await shell.run(*command, status=1)
        assert f"event {position} " in words, words
        said[" ".join(command).removesuffix(f" {request_id}")] = words.splitlines()[-1]
        spoil(daemon, "events", position)
    await daemon.stop()
    spoil(daemon, "events", of_combo)
    said["serve"] = await daemon.refusal_to_start()
    assert f"event {of_combo} " in said["serve"]
    await shell.run("log", "restore", backup)
    await daemon.start()
    assert (await daemon.chat()).is_success and await daemon.assert_sound()
    assert all("log restore" in words for words in said.values()), said
    return said


async def damaged_store(daemon):
    await daemon.start()
    await daemon.pair()
    await daemon.chat()
    await daemon.stop()
    store, said = daemon.folder.store, {}
    whole = store.read_bytes()
    daemon.sql("PRAGMA user_version = 999")
    cases = {
        "from a newer version": (store.read_bytes(), "Upgrade"),
        "cut in half": (whole[: len(whole) // 2], "log restore"),
        "cut to 50 bytes": (whole[:50], "log restore"),
        "cut to nothing": (b"", "log restore"),
        "garbage": (Random(1).randbytes(len(whole)), "log restore"),
        "garbage after its first page": (whole[:4096] + Random(1).randbytes(len(whole) - 4096), "log restore"),
    }
    for name, (content, cure) in cases.items():
        store.write_bytes(content)
        said[name] = await daemon.refusal_to_start()
        assert "omniroute.db" in said[name] and cure in said[name], said[name]
        assert store.read_bytes() == content, f"a store {name} was changed"
    return said


TRIALS = (damaged_snapshot, damaged_event, damaged_store)
