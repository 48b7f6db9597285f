import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from unittest.mock import AsyncMock

import pytest

from eventlog import EventLog, StorageError
from omniroute.base.keeper import Keeper
from omniroute.routing import router
from omniroute.spend.ledger import Ledger
from omniroute.tools.audit import ToolBegan
from omniroute.tools.toolbox import Toolbox
from tests.simulation.world import FAULTS, SeedFailed, simulate

SEEDS = range(25)


def test_no_seed_breaks_a_promise():
    seen = sum((simulate(seed).seen for seed in SEEDS), Counter())
    endings = [f"ended by {each}" for each in ("rest", "stop", "death")]
    outcomes = ["answered", "cut", "http_error", "first_output_timeout", "over_budget", "caller_left"]
    assert {*FAULTS, *endings, *outcomes, "expiry", "ReservationLost", "job storage_fault"} <= seen.keys()


def test_a_seed_gives_the_same_run_here_and_in_another_process():
    first, other, again = (simulate(seed).fingerprint for seed in (7, 8, 7))
    command = [sys.executable, "-m", "tests.simulation", "--seed", "7"]
    elsewhere = subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": "1"}, text=True).split()[-1]
    assert first == again == elsewhere != other


def reply_before_the_commit(patch):
    handle = Keeper._handle

    async def hasty(self, changes):
        for change in changes if self.fold.stream == "settings" else ():
            change.reply.send(self.state)
        await handle(self, changes)

    patch(Keeper, "_handle", hasty)


def drop_a_release(patch):
    release = Ledger._release
    patch(Ledger, "_release", lambda self, hold: hold and hold.slot != 2 and release(self, hold))


def forgive_what_a_death_left_open(patch):
    patch(Ledger, "close_interrupted", AsyncMock())


def overlook_other_reservations(patch):
    patch(Ledger, "_free", Ledger._left)


def act_before_the_audit(patch):
    append = EventLog.append

    async def forgetful(self, events, **options):
        return await append(self, [each for each in events if not isinstance(each, ToolBegan)], **options)

    patch(EventLog, "append", forgetful)


def hide_a_failed_audit_commit(patch):
    write = Toolbox._write

    async def careless(self, *calls):
        with suppress(StorageError):
            await write(self, *calls)

    patch(Toolbox, "_write", careless)


def decide_with_an_unrecorded_seed(patch):
    decide = router.decide
    patch(router, "decide", lambda world, facts, now_ms, seed, read: decide(world, facts, now_ms, seed + 1, read))


@pytest.mark.parametrize(
    ("plant", "complaint", "first_seed"),
    [
        (reply_before_the_commit, "a change was lost", 19),
        (drop_a_release, "a reservation leaked", 0),
        (forgive_what_a_death_left_open, "reservation", 3),
        (overlook_other_reservations, "a budget was passed", 2),
        (act_before_the_audit, "an effect has no audit row", 18),
        (hide_a_failed_audit_commit, "the audit has", 4),
        (decide_with_an_unrecorded_seed, "does not replay", 0),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, complaint, first_seed):
    """The search starts at a seed that is known to catch it, and that passes without it."""
    simulate(first_seed)
    plant(monkeypatch.setattr)
    with pytest.raises(SeedFailed, match=rf"(?s)seed (\d+): .*{complaint}.*just soak --seed \1"):
        for seed in range(first_seed, first_seed + 200):
            simulate(seed)
