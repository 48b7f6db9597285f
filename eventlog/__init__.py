"""An append-only log of versioned events, with snapshots and rebuildable projections."""

from eventlog.codec import Codec, event, spelled_out
from eventlog.expiry import expire_some
from eventlog.log import EventLog, Rebuilt, Verified
from eventlog.projection import Cells, Projection
from eventlog.records import DamagedEvent, Record, Row, SideWrite, StorageError
from eventlog.replay import Fold, Replayed, replay, save_snapshot
from eventlog.schema import Migration, migrate
from eventlog.sqlite import SqliteStore
from eventlog.store import Store

__all__ = [
    "Cells",
    "Codec",
    "DamagedEvent",
    "EventLog",
    "Fold",
    "Migration",
    "Projection",
    "Rebuilt",
    "Record",
    "Replayed",
    "Row",
    "SideWrite",
    "SqliteStore",
    "StorageError",
    "Store",
    "Verified",
    "event",
    "expire_some",
    "migrate",
    "replay",
    "save_snapshot",
    "spelled_out",
]
