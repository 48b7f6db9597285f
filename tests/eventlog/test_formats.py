"""A data folder of each format, which every later version must open whole.

`python -m tests.eventlog.test_formats` writes that of the current format. Never replace one that was released.
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
import trio

from eventlog.schema import MIGRATIONS
from tests.support.daemon import Daemon
from tests.support.every_tool import call_every_tool, set_the_stage
from tests.support.extensions import approved_skill, skill_folder
from tests.support.mcp import Session
from tests.support.provider import error

FOLDER = Path(__file__).parents[1] / "data"
READS = "config keys changes?limit=200 usage?since=2020-01-01&by=key mcp/audit?limit=500 approvals gamification/ledger"


def holds(now, then):
    """A later version may say more."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


async def answers(daemon, request_id):
    found = {path: await daemon.api("GET", f"/{path}") for path in (*READS.split(), f"requests/{request_id}")}
    del found[f"requests/{request_id}"]["replay"]["policyVersion"]
    return found


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
async def test_a_stored_folder_opens_whole(version, tmp_path, nursery):
    shutil.unpack_archive(FOLDER / f"format-{version}.tar.xz", tmp_path, filter="data")
    known, daemon = json.loads((tmp_path / "known.json").read_text()), Daemon(nursery, tmp_path / "data")
    daemon.clock.ahead_ms = known["now_ms"] - daemon.clock()
    await daemon.start()
    assert holds(await daemon.api("POST", "/log/verify"), {"problems": []})
    for _ in range(2):
        for path, answer in (await answers(daemon, known["request_id"])).items():
            assert holds(answer, known["answers"][path]), path
        assert not any(each["rowsCorrected"] for each in (await daemon.api("POST", "/log/rebuild"))["tables"])
    assert (await daemon.tool("memory_search", query="kept"))["data"]["memories"][0]["content"] == "It is kept"
    assert daemon.running.vault.scrub("sk-secret-of-a") == "[redacted]"
    assert (await daemon.client(known["key"]).get("/api/usage")).is_success


async def write_current_format():
    with tempfile.TemporaryDirectory(prefix="omniroute-") as folder:
        root = Path(folder)
        async with trio.open_nursery() as nursery:
            daemon = await Daemon(nursery, root / "data").start({"HOME": folder})
            site = await set_the_stage(daemon, root)
            await daemon.provider("flaky", error(500), error(429), error(429))
            for model in ("flaky/m", "c"):
                await daemon.chat(model)
            daemon.clock.advance(100 * 86_400)
            await daemon.api("POST", "/log/compact")
            await call_every_tool(daemon, daemon.tool, root, site)
            await daemon.api("PATCH", "/guardrails", {"piiRequests": "mask"})
            await approved_skill(daemon, skill_folder(root, "cat"))
            await daemon.tool("memory_add", type="factual", key="k", content="It is kept")
            await Session(daemon.http).open()
            await daemon.combo("mended", "flaky/m", "a/m")
            key = await daemon.key("*", dailyUsageLimitUsd=1)
            reply = await daemon.chat("mended", key=key, messages=[{"role": "user", "content": "Mail a@example.org"}])
            await daemon.api("DELETE", "/combos/d")
            known = {"now_ms": daemon.clock(), "key": key, "request_id": reply.headers["x-request-id"]}
            (root / "known.json").write_text(
                json.dumps(known | {"answers": await answers(daemon, known["request_id"])})
            )
            await daemon.stop()
            nursery.cancel_scope.cancel()
        with tarfile.open(FOLDER / f"format-{len(MIGRATIONS)}.tar.xz", "w:xz") as archive:
            for name in ("known.json", *(f"data/{each}" for each in ("omniroute.db", "omniroute.key", "memories.db"))):
                archive.add(root / name, name)


if __name__ == "__main__":
    trio.run(write_current_format)
