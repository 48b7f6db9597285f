"""A store whose requests are old enough to expire."""

from contextlib import closing

import trio
from attrs import evolve

from eventlog import EventLog, SqliteStore
from omniroute.base.clock import DAY_MS, new_id
from omniroute.daemon import CODEC, PROJECTIONS
from tests.support.daemon import Daemon
from tests.support.mcp import Session

PER_COMMIT = 100
FIRST_DAY, LAST_DAY = 200, 101


async def prepare(process, requests):
    """One real request and one session, and then copies of that request over the following days."""
    daemon = Daemon(process.nursery, process.folder.root)
    daemon.clock.ahead_ms = -FIRST_DAY * DAY_MS
    await daemon.start()
    await daemon.provider("old")
    await daemon.enable_mcp()
    await (await Session(daemon.http).open()).call("get_health")
    assert (await daemon.chat("old/m")).is_success
    await daemon.stop()
    with closing(SqliteStore(daemon.folder.store)) as store:
        log = EventLog(store, CODEC, PROJECTIONS, daemon.clock)
        async with trio.open_nursery() as nursery:
            await nursery.start(log.run)
            events = [record.event for record in await log.read(stream="requests")]
            for _ in range(requests // PER_COMMIT):
                daemon.clock.ahead_ms += (FIRST_DAY - LAST_DAY) * DAY_MS * PER_COMMIT // requests
                ids = [new_id("req", daemon.clock()) for _ in range(PER_COMMIT)]
                await log.append([evolve(event, request_id=id) for id in ids for event in events])
            nursery.cancel_scope.cancel()
