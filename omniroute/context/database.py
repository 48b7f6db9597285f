"""A SQLite file of searchable text, apart from the log so that indexing never holds up a request's commit."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import trio
from sqlite_utils import Database

from eventlog import Migration, StorageError, migrate

T = TypeVar("T")
Connection = sqlite3.Connection


class TextDatabase:
    """Made on first use. Work runs in threads: one writer, and one reader beside it."""

    def __init__(self, path: Path, migrations: Sequence[Migration]) -> None:
        self.path = path
        self._migrations = migrations
        self._connections: dict[trio.Lock, Connection] = {}
        self._reading, self._writing = trio.Lock(), trio.Lock()

    async def read(self, work: Callable[[Connection], T]) -> T:
        if not self._connections:
            await self.write(lambda _: None)
        async with self._reading:
            return await trio.to_thread.run_sync(self._run, self._reading, work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """In one transaction."""
        async with self._writing:
            return await trio.to_thread.run_sync(self._run, self._writing, work)

    async def erase(self, work: Callable[[Connection], T]) -> T:
        """On return, what it deleted is in neither the file, its index nor its journal."""

        def thoroughly(connection: Connection) -> T:
            done = work(connection)
            connection.execute("INSERT INTO words (words) VALUES ('optimize')")
            connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            return done

        async with self._reading:
            return await self.write(thoroughly)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _run(self, role: trio.Lock, work: Callable[[Connection], T]) -> T:
        try:
            with self._connections.get(role) or self._connect(role) as connection:
                connection.execute("BEGIN")
                return work(connection)
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"{self.path}: {error}") from None

    def _connect(self, role: trio.Lock) -> Connection:
        self.path.touch(mode=0o600)
        connection = sqlite3.connect(self.path, check_same_thread=False, isolation_level=None)
        try:
            migrate(Database(connection), self.path, self._migrations)
            for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "secure_delete=ON", "journal_size_limit=4000000"):
                connection.execute(f"PRAGMA {pragma}")
        except BaseException:
            connection.close()
            raise
        self._connections[role] = connection
        return connection
