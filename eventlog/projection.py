"""A table derived from events. It is declared as data, so that the store alone writes its SQL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import frozen

from eventlog.records import Record

Cells = tuple[int | float | str | None, ...]


@frozen
class Projection:
    """Each event of a class in `rows` gives at most one row, in the order of `columns`.

    A row whose `key` exists already is merged: `sums` are added, and the other columns take the new value. A row
    of only the key's cells deletes. When events expire, their sums stay and their other rows go.
    Raise `version` when anything here changes, and the table is rebuilt at the next start.
    """

    table: str
    version: int
    columns: Mapping[str, type]
    key: Sequence[str]
    rows: Mapping[type, Callable[[Record[Any]], Cells | None]]
    sums: Sequence[str] = ()
    indexes: Sequence[Sequence[str]] = ()
    transient: bool = False
    """Its rows are deleted by later events, and their keys used again, so expiry leaves it alone."""

    def key_of(self, row: Cells) -> Cells:
        return tuple(row[list(self.columns).index(name)] for name in self.key)

    def project(self, records: Sequence[Record[Any]]) -> list[Cells]:
        rows = self.rows
        return [
            cells
            for record in records
            if (row_of := rows.get(type(record.event))) and (cells := row_of(record)) is not None
        ]
