"""Calendar days, weeks and months in a time zone."""

from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

from omniroute.base.clock import MINUTE_MS, epoch_ms, moment

Span = Literal["daily", "weekly", "monthly"]
SPANS: tuple[Span, ...] = ("daily", "weekly", "monthly")


def window(span: Span, zone_name: str, at_ms: int) -> tuple[int, int]:
    """The start and end of the one that holds a moment. Weeks begin on Monday."""
    return _window(span, zone_name, at_ms // MINUTE_MS)


@lru_cache(maxsize=16)
def _window(span: Span, zone_name: str, minute: int) -> tuple[int, int]:
    zone = ZoneInfo(zone_name)
    today = moment(minute * MINUTE_MS).astimezone(zone).date()
    first = today - timedelta({"daily": 0, "weekly": today.weekday(), "monthly": today.day - 1}[span])
    following = (
        (first + timedelta(31)).replace(day=1) if span == "monthly" else first + timedelta(1 + 6 * (span == "weekly"))
    )
    return epoch_ms(datetime.combine(first, time(), zone)), epoch_ms(datetime.combine(following, time(), zone))
