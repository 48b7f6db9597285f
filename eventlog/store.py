"""All that the log asks of a database."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from eventlog.projection import Cells, Projection
from eventlog.records import Row, SideWrite, Snapshot

EVENTS_TABLE = "events"
"""Its key is the position, for deletions."""


class Store(Protocol):
    """Every method blocks and raises `StorageError`. Writes come one at a time; reads may run beside them."""

    # Writes

    def commit(
        self, rows: Sequence[Row], cells: Mapping[str, list[Cells]], side: Sequence[SideWrite], *, sync: bool
    ) -> None:
        """Write events, projection rows (by table) and side values, all or nothing. `sync` waits for the disk."""

    def probe(self) -> None:
        """Write as a commit would, and change nothing."""

    def release_space(self) -> bool:
        """Give some free space back to the file system, and say whether there is more."""

    def upkeep_due(self) -> bool:
        """Whether `upkeep`, which may be slow, should run now."""

    def upkeep(self) -> None: ...

    def save_snapshot(self, snapshot: Snapshot) -> None: ...

    def drop_snapshots(self, stream: str | None, upto: int) -> None: ...

    def adopt(self, projection: Projection) -> bool:
        """Take writes for the projection's table if it exists at this version, and say whether it does."""

    def create_draft(self, projection: Projection) -> str:
        """Make an empty table in which to rebuild a projection, and return its name."""

    def publish_draft(self, projection: Projection) -> None:
        """Put the draft in the place of the projection's table, atomically."""

    def drop_draft(self, projection: Projection) -> None: ...

    # Reads

    def last_position(self) -> int: ...

    def size(self) -> tuple[int, int]:
        """In bytes: all of it, and what is free within it."""

    def read(
        self,
        *,
        stream: str | None = None,
        topic: str | None = None,
        after: int = 0,
        upto: int | None = None,
        limit: int,
        newest_first: bool = False,
    ) -> list[Row]: ...

    def snapshot(self, stream: str, version: int, upto: int | None) -> Snapshot | None:
        """The newest snapshot taken at or before a position."""

    def side_values(self, prefix: str) -> dict[str, bytes]: ...

    def query(self, sql: str, parameters: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Run a SELECT over projection tables."""

    def draft_differences(self, projection: Projection) -> tuple[int, int]:
        """The draft's number of rows, and how many rows are in only one of draft and table."""

    def problems(self) -> list[str]:
        """What the database's own integrity check finds."""
