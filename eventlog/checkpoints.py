"""The events that stand for expired ones. They are committed with the deletion."""

from typing import Any

from attrs import frozen

from eventlog.codec import event
from eventlog.projection import Cells, Projection


@frozen
class Totals:
    columns: tuple[str, ...]
    rows: list[Cells]

    def fitted_to(self, projection: Projection) -> list[Cells]:
        """A column that the table has gained since is 0 or empty."""
        named = (dict(zip(self.columns, row, strict=True)) for row in self.rows)
        return [tuple(row.get(name, kind()) for name, kind in projection.columns.items()) for row in named]


@event("expiry", "expired")
@frozen
class Expired:
    upto: int
    count: int
    totals: dict[str, Totals]
    """What they added to each summing table."""


@event("kept", "state", topic="stream")
@frozen
class StateKept:
    """A stream's state as of its last expired event. It is written anew before it expires itself."""

    stream: str
    position: int
    state: Any


EVENTS = (Expired, StateKept)
