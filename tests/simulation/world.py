"""One seed: a few lives of the daemon on one data folder, each full of clients and faults, then the checks."""

import hashlib
import logging
import tempfile
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from functools import cache
from pathlib import Path
from random import Random
from unittest.mock import patch

import trio

from actors import ActorCrashed, CrashLoop, sole_error
from eventlog import EventLog, StorageError
from omniroute.base import keeper
from omniroute.base.clock import DAY_MS, HOUR_MS
from omniroute.base.folder import Folder
from omniroute.daemon import CODEC, PROJECTIONS
from omniroute.parts import Parts
from omniroute.providers.http import HttpClient
from tests.simulation import clients, promises
from tests.simulation.determinism import run_seeded
from tests.simulation.machine import InjectedBug, Machine, WallClock
from tests.simulation.network import Network

PATIENCE_S = 900
SETTLE_S = 30
"""On a sound disk, all that is owed to the log is to be written within this time."""
FAULTS = ("failed_commits", "full_disk", "writer_crash", "writer_crash_loop", "actor_crash", "clock_jump", "death")
FAULT_WEIGHTS = (8, 3, 3, 1, 4, 4, 3)
JUMPS_MS = (-DAY_MS, -HOUR_MS, -5000, 5000, HOUR_MS, DAY_MS)
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class SeedFailed(AssertionError):
    pass


def simulate(seed, story=None):
    """Returns the finished `World`, or raises `SeedFailed`. A `story` takes the place of the seed's own."""
    files, callers = _template()
    with tempfile.TemporaryDirectory(dir=_MEMORY) as root:
        for name, content in files.items():
            Path(root, name).write_bytes(content)
        world = World(seed, Folder(Path(root)), callers)
        logger = logging.getLogger()
        try:
            with patch.object(logger, "handlers", [world.bugs]), patch.object(keeper, "SNAPSHOT_AFTER_EVENTS", 4):
                run_seeded(seed, story or World.run, world, is_busy=lambda: world.busy)
        except Exception as error:
            cause = sole_error(error)
            raise SeedFailed(f"seed {seed}: {cause!r}\nRun it again with `just soak --seed {seed}`") from cause
    return world


def try_seed(seed):
    """What happened in it, and why it failed if it did."""
    try:
        return simulate(seed).seen, None
    except SeedFailed as failure:
        return Counter(), str(failure)


@cache
def _template():
    """The files of a data folder that is set up, which every seed starts from."""

    async def set_up(world):
        async with world.life() as parts:
            return await clients.set_up(parts)

    with tempfile.TemporaryDirectory(dir=_MEMORY) as root:
        callers = run_seeded("set-up", set_up, World("set-up", Folder(Path(root)), []))
        return {file.name: file.read_bytes() for file in Path(root).iterdir() if file.is_file()}, callers


class _Bugs(logging.Handler):
    """Collects the exceptions that the daemon logs, but for those that were injected."""

    def __init__(self):
        super().__init__()
        self.found = []

    def emit(self, record):
        if record.exc_info and not isinstance(error := sole_error(record.exc_info[1]), InjectedBug | StorageError):
            self.found.append(error)


class World:
    def __init__(self, seed, folder, callers):
        self.chance, self.folder, self.callers = Random(seed), folder, callers
        self.clock, self.bugs = WallClock(), _Bugs()
        self.jobs, self.served, self.records = [], [], []
        self.seen = Counter()
        """What happened how often, to show that the seeds reach what they are meant to."""
        self.provider_fault_rate = self.chance.choice((0, 0.2, 0.5))
        self.unannounced = []
        self.busy = False

    @property
    def fingerprint(self):
        return hashlib.sha256(repr((self.records, self.jobs, self.served)).encode()).hexdigest()

    async def run(self):
        self._root = trio.lowlevel.current_task()
        for _ in range(self.chance.choice((1, 1, 2))):
            await self._troubled_life()
        async with self.life() as parts:
            self.records = await promises.all_records(parts.log)
            await promises.check_history(self, parts)
        if self.chance.random() < 0.15:
            await self._expire()
        if self.bugs.found:
            raise self.bugs.found[0]
        self.seen.update(f"job {job.outcome}" for job in self.jobs)
        self.seen.update(getattr(each.event, "outcome", type(each.event).__name__) for each in self.records)

    @asynccontextmanager
    async def life(self):
        self.machine = machine = Machine(self.folder.store)
        self.network = Network(self.chance, self.provider_fault_rate, machine, self.served, self._on_request)
        with closing(machine.store), machine.process:
            log, http = EventLog(machine.store, CODEC, PROJECTIONS, self.clock), HttpClient({}, self.network)
            self.parts = Parts(self.folder, log, http, {}, self.clock, None, 0)
            async with self.parts.running():
                yield self.parts
        assert machine.dead or not self.network.open, "a connection leaked"

    async def _expire(self):
        """A hundred days on, old events expire, perhaps at the second try. No total or budget may change."""
        self.clock.offset_ms += 100 * DAY_MS
        async with self.life() as parts:
            before = await promises.totals(self, parts)
            self.machine.next_writes = [None] * self.chance.randrange(4)
            self.machine.next_writes += [self.chance.choice((None, "fail", "crash", "die_before", "die_after"))]
            with suppress(StorageError, InjectedBug):
                await parts.retention.expire()
            self.machine.heal()
        async with self.life() as parts:
            await parts.retention.expire()
            await promises.check_expired(self, parts, before)
        self.seen["expiry"] += 1

    def _on_request(self, number):
        if (request_id := self.jobs[number].request_id) and not self.machine.store.read(topic=request_id, limit=1):
            self.unannounced.append(number)

    async def _troubled_life(self):
        first_job, ending = len(self.jobs), self.chance.choice(("rest", "rest", "stop", "death"))
        async with trio.open_nursery() as watchdog:
            watchdog.start_soon(self._watch_for_a_hang)
            try:
                async with self.life() as parts:
                    await self._live(parts, ending)
            except* CrashLoop:
                ending = "crash_loop"
            watchdog.cancel_scope.cancel()
        machine = self.machine
        self.seen[f"ended by {'death' if machine.dead else ending}"] += 1
        for job in self.jobs[first_job:]:
            job.excused = machine.dead or ending == "crash_loop"

    async def _watch_for_a_hang(self):
        await trio.sleep(PATIENCE_S)
        self.machine.die()
        with trio.CancelScope(shield=True):
            while stuck := [
                task for task in promises.tasks_under(self._root) if task is not trio.lowlevel.current_task()
            ]:
                for task in stuck:  # Or else the run could never end.
                    status = task._cancel_status
                    while status:
                        status._scope.shield, status = False, status.parent
                await trio.sleep(1)
        raise AssertionError("the daemon hung")

    async def _live(self, parts, ending):
        chance, machine = self.chance, self.machine
        tasks, self.busy = len(promises.tasks_under(self._root)), True
        async with trio.open_nursery() as nursery:
            for _ in range(chance.randint(6, 18)):
                if chance.random() < 0.25:
                    [fault] = chance.choices(FAULTS, FAULT_WEIGHTS)
                    self.seen[fault] += 1
                    nursery.start_soon(self._inject, fault, parts)
                else:
                    [kind] = chance.choices(list(clients.KINDS), clients.WEIGHTS)
                    self.jobs.append(job := clients.Job(len(self.jobs), kind, chance.choice(self.callers)))
                    nursery.start_soon(clients.work, parts, machine, chance, job)
                await trio.sleep(chance.choice((0, 0, 0, 0.01, 0.1, 1)))
            if ending == "death":
                machine.die()
            elif ending == "stop":
                await parts.drain.close(chance.choice((0, 0.5, 10)), unblock=lambda: None)
        machine.heal()
        self.busy = False
        await trio.lowlevel.checkpoint()
        if ending == "rest":
            await trio.sleep(SETTLE_S)
            assert len(promises.tasks_under(self._root)) == tasks, "a task leaked"
            await promises.check_at_rest(self, parts)

    async def _inject(self, fault, parts):
        chance, machine = self.chance, self.machine
        later = [None] * chance.randrange(6)
        match fault:
            case "failed_commits":
                machine.next_writes += later + ["fail"] * chance.randint(1, 3)
            case "writer_crash" | "writer_crash_loop":
                machine.next_writes += later + ["crash"] * (1 if fault == "writer_crash" else 6)
            case "death":
                machine.next_writes += [*later, chance.choice(("die_before", "die_after"))]
            case "full_disk":
                machine.disk_full = True
                await trio.sleep(chance.choice((0.1, 1, 5)))
                machine.disk_full = False
            case "clock_jump":
                self.clock.offset_ms += chance.choice(JUMPS_MS)
            case "actor_crash":
                with suppress(ActorCrashed, trio.TooSlowError):
                    await chance.choice(promises.keepers(parts)).change(_bug)


def _bug(state):
    raise InjectedBug
