"""Reads a provider's error. Vendors agree on little here, so every part is optional."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from attrs import frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal

LONGEST_HINT_MS = 31 * 86_400_000
_ANY = msgspec.json.Decoder()
_STATUS_OF_TYPE = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "overloaded_error": 529,
}


@frozen
class ProviderError:
    message: str
    code: str | None = None
    status: int | None = None
    """The status that the body itself claims, which matters when it came inside a 200."""
    retry_after_ms: int | None = None


def read_error_body(body: bytes) -> ProviderError:
    try:
        return read_error(jsonio.decode(_ANY, body))
    except Refusal:
        return ProviderError(" ".join(body.decode(errors="replace").split()))


def read_error(found: Any) -> ProviderError:
    while True:
        match found:
            case [dict() as inner] | {"error": dict() as inner}:
                found = inner
            case dict():
                break
            case _:
                return ProviderError(str(found))
    message = found.get("message") or found.get("error") or found.get("detail") or found
    labels = [found.get(name) for name in ("code", "type", "status")]
    names = [label for label in labels if isinstance(label, str) and re.fullmatch(r"[A-Za-z_.]{1,64}", label)]
    statuses = [int(label or 0) for label in labels if re.fullmatch(r"[45][0-9][0-9]", str(label))]
    statuses += [_STATUS_OF_TYPE[name] for name in names if name in _STATUS_OF_TYPE]
    return ProviderError(
        message if isinstance(message, str) else jsonio.encode(message).decode(),
        names[0] if names else None,
        statuses[0] if statuses else None,
        _retry_delay_ms(found.get("details")),
    )


def retry_after_ms(headers: Mapping[str, str], now_ms: int) -> int | None:
    if (hint := _duration_ms(headers.get("retry-after-ms", ""), 1)) is not None:
        return hint
    value = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        return _duration_ms(str(max(0.0, parsedate_to_datetime(value).timestamp() * 1000 - now_ms)), 1)
    return _duration_ms(value, 1000)


def _retry_delay_ms(details: Any) -> int | None:
    for detail in details if isinstance(details, list) else ():
        match detail:
            case {"retryDelay": str(delay)}:
                return _duration_ms(delay.removesuffix("s"), 1000)
    return None


def _duration_ms(number: str, unit_ms: int) -> int | None:
    with suppress(ValueError):
        if (duration := float(number) * unit_ms) >= 0:
            return math.ceil(min(duration, LONGEST_HINT_MS))
    return None
