"""Reads how much of its limits a provider says is left."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from omniroute.base.clock import DAY_MS, HOUR_MS, MINUTE_MS, epoch_ms

_AMOUNT = re.compile(r"[0-9]{1,15}")
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)")
_UNIT_MS = {"ms": 1, "s": 1000, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS}
UNDATED_FOR_MS = MINUTE_MS
"""How long a figure that came with no reset is believed."""


class Quota(NamedTuple):
    left: float
    """A share, from 0 to 1."""
    until_ms: int
    resets: bool
    """Whether `until_ms` is the provider's own word."""
    limit: int
    remaining: int
    unit: str


def read_quotas(headers: Mapping[str, str], now_ms: int) -> list[Quota]:
    """Tightest first. Every vendor names its three headers alike but for the words limit, remaining and reset."""
    quotas = []
    for name, remaining in headers.items():
        limit = headers.get(name.replace("-remaining", "-limit"), "")
        if "-remaining" in name and _AMOUNT.fullmatch(remaining) and _AMOUNT.fullmatch(limit) and int(limit):
            reset_ms = _reset_ms(headers.get(name.replace("-remaining", "-reset"), "")[:64], now_ms)
            unit = name.replace("-remaining", "").partition("ratelimit")[2].strip("-")[:32] or "requests"
            left = min(int(remaining), int(limit))
            until_ms = now_ms + UNDATED_FOR_MS if reset_ms is None else min(reset_ms, now_ms + 366 * DAY_MS)
            quotas.append(Quota(left / int(limit), until_ms, reset_ms is not None, int(limit), left, unit))
    return sorted(quotas)


def _reset_ms(value: str, now_ms: int) -> int | None:
    if _NUMBER.fullmatch(value):  # By its size: milliseconds since 1970, seconds since then, or seconds from now.
        number = float(value)
        return round(number if number > 1e12 else number * 1000 + now_ms * (number < 1e9))
    if parts := _PART.findall(value):
        return now_ms + round(sum(float(amount) * _UNIT_MS[unit] for amount, unit in parts))
    with suppress(ValueError, TypeError):
        return epoch_ms(datetime.fromisoformat(value))
    return None
