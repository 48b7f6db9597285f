"""The SQLite file's format, and the migrations that lead to it."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from sqlite_utils import Database

from eventlog.records import StorageError

Migration = Callable[[Database], None]


def _format_1(db: Database) -> None:
    db.table("shapes").create({"id": int, "stream": str, "type": str, "version": int, "fields": str}, pk="id")
    events = db.table("events")
    # `stream` is the id of that stream's first shape.
    columns = {"position": int, "at_ms": int, "stream": int, "shape": int, "topic": str}
    events.create({**columns, "payload": bytes, "checksum": int}, pk="position")
    events.create_index(["stream"])
    db.execute("CREATE INDEX idx_events_topic ON events (topic) WHERE topic IS NOT NULL")
    db.table("snapshots").create(
        {"stream": str, "version": int, "position": int, "payload": bytes, "checksum": int},
        pk=("stream", "version", "position"),
    )
    db.table("side_values").create({"key": str, "value": bytes}, pk="key")
    db.table("projections").create({"name": str, "version": int}, pk="name")


MIGRATIONS: Sequence[Migration] = (_format_1,)
"""The format version is the number of migrations applied. Add to the end; never change one that was released."""


def migrate(db: Database, path: Path, migrations: Sequence[Migration]) -> None:
    """Bring the file to the current format in one transaction, after a backup. A newer file is left untouched."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found == len(migrations):
        return
    if found > len(migrations):
        raise StorageError(f"{path} has format {found}, and this version reads up to {len(migrations)}. Upgrade.")
    if found == 0 and db.table_names():
        raise StorageError(f"{path} is another program's database. Move it away, or use another folder.")
    if found:
        backup_path = path.with_name(f"{path.name}.format-{found}.bak")
        backup_path.touch(mode=0o600)
        with closing(sqlite3.connect(backup_path)) as backup:
            db.conn.backup(backup)
    with db.atomic():
        for migration in migrations[found:]:
            migration(db)
        db.execute(f"PRAGMA user_version = {len(migrations)}")
