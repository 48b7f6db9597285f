"""Wall time as whole milliseconds since 1970, and ids that sort by it."""

import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], int]

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def system_clock() -> int:
    return time.time_ns() // 1_000_000


def moment(at_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=at_ms)


def epoch_ms(at: datetime) -> int:
    return (at - _EPOCH) // timedelta(milliseconds=1)


def iso(at_ms: int) -> str:
    return moment(at_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_or_none(at_ms: int | None) -> str | None:
    return None if at_ms is None else iso(at_ms)


def new_id(kind: str, at_ms: int) -> str:
    """Ids made in time order land on the same index page, which keeps commits small."""
    return f"{kind}_{at_ms:011x}{secrets.token_hex(6)}"


def seconds_in(span: str) -> int | None:
    """Reads `30d`, `12 hours` or `min`."""
    found = re.fullmatch(r"([0-9]{1,9})? ?([a-z]+)", span.strip().lower())
    units = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
    return next(
        (int(found[1] or 1) * size for name, size in units.items() if found and name.startswith(found[2])), None
    )


def read_time(text: str, now_ms: int) -> int:
    """Reads `7d` as so long ago, `14:30` as today, or an ISO date. With no offset it is local. Raises `ValueError`."""
    if (seconds := seconds_in(text.strip().removesuffix("ago"))) is not None:
        return max(0, now_ms - seconds * 1000)
    today = f"{moment(now_ms).astimezone().date()}T" if re.fullmatch(r"[0-9]{2}:[0-9:.]+", text.strip()) else ""
    try:
        return max(0, epoch_ms(datetime.fromisoformat(today + text.strip()).astimezone(UTC)))
    except (OverflowError, OSError):
        raise ValueError from None
