"""Brings a corpus's index up to date with its folder. Only files whose size or times changed are read."""

import os
import time
from collections import Counter
from typing import Any

from sqlite_utils import Database

from omniroute.base import jsonio
from omniroute.context import paths, words
from omniroute.context.corpus_files import MAX_FILE_BYTES, OTHER_KIND, Shelf, Skipped, chunks
from omniroute.context.database import Connection

MAX_FILES = 50_000
MAX_TOTAL_BYTES = 1 << 30
MOST_SKIPPED_NAMED = 20
COMMIT_EVERY_S = 1
SETTLED_AFTER_NS = 50_000_000
"""A file that was written more lately could change again without its times showing that."""


def _format_1(db: Database) -> None:
    for statement in words.SCHEMA:
        db.execute(statement)
    db.execute("CREATE TABLE files (path TEXT PRIMARY KEY, stamp TEXT, problem TEXT)")
    db.execute("CREATE TABLE chunks (id INTEGER PRIMARY KEY, path TEXT, first_line INTEGER)")
    db.execute("CREATE INDEX chunks_by_path ON chunks (path)")


MIGRATIONS = (_format_1,)


def empty(connection: Connection) -> None:
    for table in ("files", "chunks", "words", "unembedded", "vectors"):
        connection.execute(f"DELETE FROM {table}")
    connection.execute("DELETE FROM facts WHERE name != 'model'")


def refresh(connection: Connection, shelf: Shelf, at: str) -> None:
    """It commits as it goes, so that a search finds what is done and a restart goes on from there."""
    known = {path: rest for path, *rest in connection.execute("SELECT path, stamp, problem FROM files")}
    skipped, files, total_bytes, truncated = dict[str, str](), 0, 0, False
    other_kinds, committed_at = Counter[str](), time.monotonic()
    words.set_fact(connection, "root", str(shelf.root))
    for path, status in paths.walk(shelf.root, shelf.is_open):
        try:
            if isinstance(status, OSError):
                raise Skipped(f"it cannot be read: {status.strerror}")
            shelf.check_name(path)
            if truncated := files >= MAX_FILES or total_bytes + min(status.st_size, MAX_FILE_BYTES) > MAX_TOTAL_BYTES:
                break
            stamp, problem = known.pop(path, (None, None))
            if stamp != _stamp(status):
                problem = _index(connection, shelf, path, status)
            if problem:
                raise Skipped(problem)
            files, total_bytes = files + 1, total_bytes + status.st_size
        except Skipped as reason:
            if str(reason) == OTHER_KIND:
                other_kinds[paths.printable(os.path.splitext(path)[1].lower()) or "(none)"] += 1
            else:
                skipped[paths.printable(path)] = str(reason)
        if time.monotonic() - committed_at > COMMIT_EVERY_S:
            connection.commit()
            paths.stop_if_cancelled()
            connection.execute("BEGIN")
            committed_at = time.monotonic()
    for path in known:
        _forget(connection, path)
    named = list(skipped.items())[:MOST_SKIPPED_NAMED]
    summary: dict[str, Any] = {
        "indexedFiles": files,
        "indexedBytes": total_bytes,
        "truncated": truncated,
        "lastIndexedAt": at,
        "chunks": connection.execute("SELECT count(*) FROM chunks").fetchone()[0],
        "skippedFiles": len(skipped),
        "skipped": [{"relativePath": path, "reason": reason} for path, reason in named],
        "otherExtensions": dict(other_kinds.most_common(MOST_SKIPPED_NAMED)),
    }
    words.set_fact(connection, "summary", jsonio.encode(summary))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _index(connection: Connection, shelf: Shelf, path: str, status: os.stat_result) -> str | None:
    """Gives the reason, if it is skipped."""
    _forget(connection, path)
    stamp, problem = _stamp(status) * (abs(time.time_ns() - status.st_ctime_ns) > SETTLED_AFTER_NS), None
    try:
        for first_line, text in chunks(shelf.lines(path)):
            id = connection.execute("INSERT INTO chunks (path, first_line) VALUES (?, ?)", (path, first_line)).lastrowid
            words.put(connection, id or 0, path, text)
    except Skipped as reason:
        problem = str(reason)
    connection.execute("INSERT INTO files VALUES (?, ?, ?)", (path, stamp, problem))
    return problem


def _forget(connection: Connection, path: str) -> None:
    if connection.execute("DELETE FROM files WHERE path = ?", (path,)).rowcount:
        gone = connection.execute("DELETE FROM chunks WHERE path = ? RETURNING id", (path,))
        words.remove(connection, [id for (id,) in gone])
