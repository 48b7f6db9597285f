"""The store on SQLite in WAL mode: one writing connection, and one for each read in progress."""

import secrets
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from eventlog.projection import Cells, Projection
from eventlog.records import Row, Shape, SideWrite, Snapshot, StorageError
from eventlog.schema import MIGRATIONS, Migration, migrate
from eventlog.store import EVENTS_TABLE

COMMITS_PER_CHECKPOINT = 1000
WAL_KEPT_BYTES = 64 << 20
WRITER_WAITS_MS = 500
PAGES_RELEASED_AT_ONCE = 128
_UNKNOWN_SHAPE = Shape("", "", 0, "")
_SQL_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT"}


class SqliteStore:
    def __init__(self, path: Path, migrations: Sequence[Migration] = MIGRATIONS) -> None:
        self._path = path
        self._idle_readers: list[sqlite3.Connection] = []
        self._writes = {EVENTS_TABLE: {1: "DELETE FROM events WHERE position = ?"}}
        """By table, and by the number of cells in a row."""
        self._shapes: dict[tuple[int, int], Shape] = {}
        self._shape_ids: dict[Shape, tuple[int, int]] = {}
        self._stream_ids: dict[str, int] = {}
        self._commits_since_checkpoint = 0
        self._erased_value_in_wal = self._erasure_owed = False
        with self._faults():
            if not path.exists():
                path.touch(mode=0o600)  # SQLite gives its other files the same mode.
            self._writer = self._connect()
            try:
                self._db = Database(self._writer, execute_plugins=False)
                if not path.stat().st_size:
                    self._writer.execute("PRAGMA auto_vacuum=INCREMENTAL")
                migrate(self._db, path, migrations)
                for id, *shape in self._writer.execute("SELECT * FROM shapes ORDER BY id").fetchall():
                    self._note_shape(Shape(*shape), id)
                # Automatic checkpoints would sync the disk inside a commit; `upkeep` does that at a better time.
                for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "wal_autocheckpoint=0", "secure_delete=ON"):
                    self._writer.execute(f"PRAGMA {pragma}")
                self._writer.execute(f"PRAGMA journal_size_limit={WAL_KEPT_BYTES}")
                self._writer.execute(f"PRAGMA busy_timeout={WRITER_WAITS_MS}")
            except BaseException:
                self._writer.close()
                raise

    def close(self) -> None:
        for connection in (*self._idle_readers, self._writer):
            connection.close()

    def commit(
        self, rows: Sequence[Row], cells: Mapping[str, list[Cells]], side: Sequence[SideWrite], *, sync: bool
    ) -> None:
        writer = self._writer
        with self._faults():
            stored = [
                (*row[:2], *(self._shape_ids.get(row.shape) or self._add_shape(row.shape)), *row[3:]) for row in rows
            ]
            if sync:
                writer.execute("PRAGMA synchronous=FULL")
            try:
                with writer:
                    writer.execute("BEGIN IMMEDIATE")
                    writer.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", stored)
                    for table, table_cells in cells.items():
                        for width, alike in groupby(table_cells, len):
                            writer.executemany(self._writes[table][width], alike)
                    for write in side:
                        erased = writer.execute("DELETE FROM side_values WHERE key = ?", (write.key,)).rowcount
                        self._erased_value_in_wal |= bool(erased)
                        if write.value is not None:
                            writer.execute("INSERT INTO side_values VALUES (?, ?)", (write.key, write.value))
            finally:
                if sync:
                    with suppress(sqlite3.Error):  # Nothing may report a commit as failed once it has taken effect.
                        writer.execute("PRAGMA synchronous=NORMAL")
        self._commits_since_checkpoint += 1

    def _add_shape(self, shape: Shape) -> tuple[int, int]:
        [(id,)] = self._writer.execute("INSERT INTO shapes VALUES (NULL, ?, ?, ?, ?) RETURNING id", shape).fetchall()
        return self._note_shape(shape, id)

    def _note_shape(self, shape: Shape, id: int) -> tuple[int, int]:
        ids = self._shape_ids[shape] = self._stream_ids.setdefault(shape.stream, id), id
        self._shapes[ids] = shape
        return ids

    def probe(self) -> None:
        with self._faults(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._writer.execute("INSERT INTO events (position, payload) VALUES (0, zeroblob(65536))")
            self._writer.execute("DELETE FROM events WHERE position = 0")

    def release_space(self) -> bool:
        with self._faults():
            free_before = self.size()[1]
            self._writer.executescript(f"PRAGMA incremental_vacuum({PAGES_RELEASED_AT_ONCE})")
            more = 0 < self.size()[1] < free_before
            self._writer.execute(f"PRAGMA wal_checkpoint({'PASSIVE' if more else 'TRUNCATE'})").fetchall()
        return more

    def upkeep_due(self) -> bool:
        return self._erased_value_in_wal or self._commits_since_checkpoint >= COMMITS_PER_CHECKPOINT

    def upkeep(self) -> None:
        """A long read, such as a backup's, keeps the journal from being emptied. The next upkeep tries again."""
        self._erasure_owed |= self._erased_value_in_wal
        self._erased_value_in_wal, self._commits_since_checkpoint = False, 0
        with self._faults():
            mode = "TRUNCATE" if self._erasure_owed else "PASSIVE"
            [(busy, _, _)] = self._writer.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
        self._erasure_owed &= bool(busy)

    def save_snapshot(self, snapshot: Snapshot) -> None:
        with self._faults():
            self._writer.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", snapshot)

    def drop_snapshots(self, stream: str | None, upto: int) -> None:
        with self._faults():
            self._writer.execute(
                "DELETE FROM snapshots WHERE stream = coalesce(?, stream) AND position <= ?", (stream, upto)
            )

    def adopt(self, projection: Projection) -> bool:
        with self._faults():
            found = self._writer.execute("SELECT version FROM projections WHERE name = ?", (projection.table,))
            current = found.fetchone() == (projection.version,) and self._db.table(projection.table).exists()
        if current:
            self._writes[projection.table] = _writes(projection.table, projection)
        return current

    def create_draft(self, projection: Projection) -> str:
        name = _draft_name(projection)
        with self._faults(), self._db.atomic():
            (draft := self._db.table(name)).drop(ignore=True)
            self._db.execute(_creation(name, projection))
            for columns in projection.indexes:
                # An index keeps its name when its table is renamed, so the next draft needs a different one.
                draft.create_index(columns, index_name=f"idx_{projection.table}_{secrets.token_hex(4)}")
        self._writes[name] = _writes(name, projection)
        return name

    def publish_draft(self, projection: Projection) -> None:
        with self._faults(), self._db.atomic():
            self._db.table(projection.table).drop(ignore=True)
            self._db.rename_table(_draft_name(projection), projection.table)
            self._db.table("projections").insert(
                {"name": projection.table, "version": projection.version}, replace=True
            )
        self._writes[projection.table] = _writes(projection.table, projection)

    def drop_draft(self, projection: Projection) -> None:
        with self._faults():
            self._db.table(_draft_name(projection)).drop(ignore=True)

    def last_position(self) -> int:
        return int(self._select("SELECT coalesce(max(position), 0) FROM events", {})[0][0])

    def size(self) -> tuple[int, int]:
        sql = "SELECT page_count * page_size, freelist_count * page_size"
        [(whole, free)] = self._select(f"{sql} FROM pragma_page_count, pragma_freelist_count, pragma_page_size", ())
        return whole, free

    def read(
        self,
        *,
        stream: str | None = None,
        topic: str | None = None,
        after: int = 0,
        upto: int | None = None,
        limit: int,
        newest_first: bool = False,
    ) -> list[Row]:
        filters = {"position > ?": after, "position <= ?": upto, "topic = ?": topic}
        if stream is not None:  # The plus keeps SQLite to the topic's index, which is the narrower.
            filters["+stream = ?" if topic else "stream = ?"] = self._stream_ids.get(stream, 0)
        given = {clause: value for clause, value in filters.items() if value is not None}
        order = "DESC" if newest_first else "ASC"
        sql = f"SELECT * FROM events WHERE {' AND '.join(given)} ORDER BY position {order} LIMIT ?"
        found = self._select(sql, [*given.values(), limit])
        return [Row(row[0], row[1], self._shapes.get(row[2:4], _UNKNOWN_SHAPE), *row[4:]) for row in found]

    def snapshot(self, stream: str, version: int, upto: int | None) -> Snapshot | None:
        found = self._select(
            "SELECT * FROM snapshots WHERE stream = ? AND version = ? AND position <= ? ORDER BY position DESC LIMIT 1",
            (stream, version, 2**63 - 1 if upto is None else upto),
        )
        return Snapshot(*found[0]) if found else None

    def side_values(self, prefix: str) -> dict[str, bytes]:
        sql = "SELECT key, value FROM side_values WHERE key BETWEEN :prefix AND :prefix || char(1114111)"
        return dict(self._select(sql, {"prefix": prefix}))

    def query(self, sql: str, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
        with self._reader() as reader:
            cursor = reader.execute(sql, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def draft_differences(self, projection: Projection) -> tuple[int, int]:
        draft, table = f'SELECT * FROM "{_draft_name(projection)}"', f'SELECT * FROM "{projection.table}"'
        counts = [
            f"(SELECT count(*) FROM ({rows}))" for rows in (draft, f"{draft} EXCEPT {table}", f"{table} EXCEPT {draft}")
        ]
        rows, missing, surplus = self._select(f"SELECT {', '.join(counts)}", ())[0]
        return rows, missing + surplus

    def problems(self) -> list[str]:
        return [line for (line,) in self._select("PRAGMA integrity_check", ()) if line != "ok"]

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)

    def _select(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        with self._reader() as reader:
            return reader.execute(sql, parameters).fetchall()

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        with self._faults():
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._connect()
                reader.execute("PRAGMA query_only=ON")
            try:
                yield reader
            finally:
                self._idle_readers.append(reader)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"{self._path}: {error}") from error


def _draft_name(projection: Projection) -> str:
    return f"{projection.table}_draft"


def _key(projection: Projection) -> str:
    return ", ".join(f'"{column}"' for column in projection.key)


def _creation(table: str, projection: Projection) -> str:
    """With no row id, a key of several columns needs no index beside the table."""
    columns = ", ".join(f'"{name}" {_SQL_TYPES[kind]}' for name, kind in projection.columns.items())
    options = "WITHOUT ROWID" * (len(projection.key) > 1)
    return f'CREATE TABLE "{table}" ({columns}, PRIMARY KEY ({_key(projection)})) {options}'


def _writes(table: str, projection: Projection) -> dict[int, str]:
    merges = [
        f'"{column}" = excluded."{column}"' + (f' + "{column}"' if column in projection.sums else "")
        for column in projection.columns
        if column not in projection.key
    ]
    width, key_width, key = len(projection.columns), len(projection.key), _key(projection)
    upsert = f'INSERT INTO "{table}" VALUES ({", ".join("?" * width)}) ON CONFLICT ({key}) DO UPDATE SET'
    deletion = f'DELETE FROM "{table}" WHERE ({key}) = ({", ".join("?" * key_width)})'
    return {key_width: deletion, width: f"{upsert} {', '.join(merges)}"}
