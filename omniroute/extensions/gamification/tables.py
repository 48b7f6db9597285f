"""The tables of what keys did beside requests."""

from eventlog import Cells, Projection, Record
from omniroute.extensions.gamification.invites import Redeemed
from omniroute.extensions.gamification.tokens import Booked
from omniroute.routing.book import ComboSaved


def _booked(record: Record[Booked]) -> Cells:
    entry = record.event
    return entry.id, entry.at_ms, record.position, entry.sender, entry.receiver, entry.amount


PROJECTIONS = (
    Projection(
        "game_ledger",
        1,
        {"id": str, "at_ms": int, "position": int, "sender": str, "receiver": str, "amount": int},
        key=["id"],
        rows={Booked: _booked},
        indexes=[["at_ms"], ["sender"], ["receiver"]],
    ),
    Projection(
        "game_guests",
        1,
        {"caller_id": str, "at_ms": int},
        key=["caller_id"],
        rows={Redeemed: lambda record: (record.event.guest, record.at_ms)},
    ),
    Projection(
        "game_combos",
        1,
        {"id": str, "position": int, "at_ms": int, "caller_id": str},
        key=["id", "position"],
        rows={ComboSaved: lambda record: (record.event.combo.id, record.position, record.at_ms, record.event.by)},
        indexes=[["at_ms"]],
    ),
)
