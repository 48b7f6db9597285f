"""The machine under one run of the daemon: a disk that fails, and a process that can die at any instant."""

import trio

from eventlog import SqliteStore, StorageError
from omniroute.base.clock import DAY_MS

START_MS = 20_162 * DAY_MS - 3000
"""Three seconds before a midnight in the middle of a month."""
FILE_WRITES = ("commit", "save_snapshot", "upkeep", "probe", "drop_snapshots")


class InjectedBug(Exception):
    pass


class WallClock:
    def __init__(self):
        self.offset_ms = START_MS

    def __call__(self):
        return self.offset_ms + round(trio.current_time() * 1000)


class Machine:
    def __init__(self, path):
        self.dead = False
        self.disk_full = False
        self.next_writes = []
        """What befalls each of the next writes: None, `fail`, `crash`, `die_before` or `die_after`."""
        self.process = trio.CancelScope()
        self.store = SqliteStore(path)
        for name in FILE_WRITES:
            setattr(self.store, name, self._faulty(getattr(self.store, name)))

    def die(self):
        """Its tasks still unwind, but from now on they reach neither the disk, a provider nor a client."""
        self.dead = True
        self.process.cancel()

    def heal(self):
        self.disk_full, self.next_writes = False, []

    def _faulty(self, write):
        def faulty(*arguments, **options):
            fate = self.next_writes.pop(0) if self.next_writes and not self.dead else None
            if fate == "die_before":
                self.die()
            if fate == "crash":
                raise InjectedBug
            if self.dead or self.disk_full or fate == "fail":
                raise StorageError("database or disk is full")
            result = write(*arguments, **options)
            if fate == "die_after":
                self.die()
            return result

        return faulty
