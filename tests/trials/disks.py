"""The data folder on a small tmpfs, which fills up or turns read-only. No other process sees the mount."""

import ctypes
import errno
import os
import resource
import subprocess
import time
from contextlib import asynccontextmanager, closing, contextmanager

import pytest

from eventlog import StorageError
from omniroute.context.database import TextDatabase
from omniroute.context.memory import MIGRATIONS
from tests.support.daemon import until

CLONE_NEWNS = 0x20000


def enter_mount_namespace():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise SystemExit(f"The trials need a mount namespace of their own: {os.strerror(ctypes.get_errno())}.")
    mount("--make-rprivate", "/")


def mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)


@asynccontextmanager
async def on_small_disk(daemon):
    daemon.folder.root.mkdir()
    mount("-t", "tmpfs", "-o", "size=16m", "tmpfs", daemon.folder.root)
    try:
        yield
    finally:
        await daemon.end()
        unmount(daemon.folder.root)


def unmount(path):
    subprocess.run(["umount", "--lazy", path], check=True)


@contextmanager
def full(daemon):
    ballast = daemon.folder.root / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            assert error.errno == errno.ENOSPC
    yield
    ballast.unlink()


@contextmanager
def read_only(daemon):
    mount("-o", "remount,bind,ro", daemon.folder.root)
    yield
    mount("-o", "remount,bind,rw", daemon.folder.root)


@contextmanager
def unwritable(daemon):
    """Linux will not remount a disk with files open for writing. This too makes each write to them fail."""
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)


async def serve_through(daemon, fault):
    await daemon.start()
    provider = await daemon.provider("a")
    memory = {"type": "factual", "key": "pet", "content": "The dog is called Rex"}
    await daemon.tool("memory_add", **memory)
    answered, refused = int((await daemon.chat("a/m")).is_success), 0

    async def is_healthy():
        return (await daemon.http.get("/healthz")).is_success

    with fault(daemon):
        while (await daemon.chat("a/m")).is_success:  # The journal's last page may have room.
            answered += 1
        called = len(provider.received)
        for number in range(25):
            for response in (
                await daemon.chat("a/m", stream=number % 2 == 0),
                await daemon.http.patch("/api/settings", json={"dailyBudgetUsd": 5}),
                await daemon.http.post("/api/keys", json={"name": "lost"}),
                await daemon.http.post("/api/tools/memory_add", json=memory | {"content": "The dog is called Lost"}),
            ):
                assert response.status_code == 503 and "retry-after" in response.headers, response.text
                refused += 1
        assert len(provider.received) == called and not await is_healthy()
        [why] = [line for line in (await daemon.shell.run("status")).splitlines() if "omniroute.db" in line]
    began = time.monotonic()
    await until(is_healthy)
    recovered_s = time.monotonic() - began

    assert (await daemon.chat("a/m")).is_success
    await daemon.tool("memory_add", **memory | {"key": "other", "content": "The other dog is called Fido"})
    await daemon.kill()
    await daemon.start()
    assert (await daemon.api("GET", "/settings"))["dailyBudgetUsd"] is None
    assert "lost" not in str(await daemon.api("GET", "/keys"))
    found = (await daemon.tool("memory_search", query="dog"))["data"]["memories"]
    assert sorted(each["content"].split()[-1] for each in found) == ["Fido", "Rex"]
    assert (await daemon.tool("cost_report", period="month"))["requestCount"] >= len(provider.received) > answered
    await daemon.assert_sound()
    return {
        "calls refused with 503": refused,
        "provider calls meanwhile": len(provider.received) - called - 1,
        "status said": why.replace(str(daemon.folder.root), "DATA_DIR"),
        "seconds to recover with no request": f"{recovered_s:.1f}",
    }


async def start_on(daemon, fault, cause):
    said = {}
    for state, leave in (("a new folder", None), ("after a stop", daemon.stop), ("after a kill", daemon.kill)):
        if leave:
            await daemon.start()
            await daemon.key()
            await leave()
        said[state] = await daemon.refusal_to_start(fault)
        assert cause in said[state] and "DATA_DIR" in said[state], said[state]
    await daemon.start()
    assert len((await daemon.api("GET", "/keys"))["keys"]) == 2 and await daemon.assert_sound()
    return said


async def full_disk(daemon):
    async with on_small_disk(daemon):
        return await serve_through(daemon, full)


async def unwritable_disk(daemon):
    return await serve_through(daemon, unwritable)


async def memories_on_full_disk(daemon):
    """In this process: through a daemon, the log refuses before their file is tried."""
    async with on_small_disk(daemon):
        with closing(TextDatabase(daemon.folder.memories, MIGRATIONS)) as database:
            said = {}
            for number, state in enumerate(("a new file", "an open file")):

                def write(connection, table=f"t{number}"):
                    connection.execute(f"CREATE TABLE {table} AS SELECT randomblob(100000)")

                with full(daemon), pytest.raises(StorageError, match=r"memories\.db") as refused:
                    await database.write(write)
                said[state] = str(refused.value).rpartition("/")[2]
                await database.write(write)
            assert await database.read(lambda it: it.execute("PRAGMA integrity_check").fetchone()) == ("ok",)
    return said


async def backup_to_full_disk(daemon):
    await daemon.start()
    await daemon.provider("a")
    disk = daemon.folder.root.with_name("disk")
    disk.mkdir()
    mount("-t", "tmpfs", "-o", "size=32k", "tmpfs", disk)
    try:
        said = await daemon.shell.run("log", "backup", str(disk / "backup"), status=1)
        assert "disk is full" in said and not os.listdir(disk), said
    finally:
        unmount(disk)
    return {"it said": said.strip().replace(str(disk.parent), "")}


async def full_at_start(daemon):
    async with on_small_disk(daemon):
        return await start_on(daemon, full, "No space left")


async def read_only_at_start(daemon):
    async with on_small_disk(daemon):
        said = await start_on(daemon, read_only, "Read-only")
        for leave in (daemon.kill, daemon.stop):
            await leave()
            with read_only(daemon):
                await daemon.shell.run("log", "backup", str(daemon.folder.root.with_name(leave.__name__)))
            await daemon.start()
        return said


TRIALS = (full_disk, unwritable_disk, memories_on_full_disk, backup_to_full_disk, full_at_start, read_only_at_start)
