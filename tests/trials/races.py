"""Many clients find no daemon at the same moment."""

import json
import time
from contextlib import AsyncExitStack

from tests.support.processes import initialize, tool_call

RELAYS = 10


async def relay_race(daemon):
    shell, began = daemon.shell, time.monotonic()
    async with AsyncExitStack() as stack:
        relays = [
            await stack.enter_async_context(shell.spawn("--mcp", OMNIROUTE_LOG_LEVEL="info")) for _ in range(RELAYS)
        ]
        for relay in relays:
            await relay.send(initialize())
        for relay in relays:
            assert "result" in json.loads(await relay.line())
        ready_s = time.monotonic() - began
        for number, relay in enumerate(relays):
            made = await relay.ask(
                tool_call("create_combo", name=f"c{number}", models=[{"provider": "p", "model": "m"}])
            )
            assert not made["result"].get("isError")
        assert len(await shell.json("combos", "list")) == RELAYS
        attached = {each["pid"] for each in (await shell.json("mcp", "status"))["stdioClients"]}
        assert attached == {relay.process.pid for relay in relays}
    started = daemon.folder.daemon_output.read_text().count(": started pid=")
    assert started == 1
    await shell.run("stop")
    return {
        "daemons started": started,
        "working clients": len(attached),
        "seconds until all were ready": f"{ready_s:.1f}",
    }


TRIALS = (relay_race,)
