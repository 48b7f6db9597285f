"""An expected "no", which each interface renders in its caller's own error format."""

from collections.abc import Mapping
from typing import Any


class Refusal(Exception):
    """`code` is a fixed class of error and may be logged. `message` may quote input, so it never is."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        field: str | None = None,
        retry_after_s: int | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.field = field
        self.retry_after_s = retry_after_s
        self.details = details or {}


def invalid(field: str | None, problem: str) -> Refusal:
    return Refusal(400, "invalid_request", f"{field}: {problem}" if field else problem, field=field)


def not_found(message: str) -> Refusal:
    return Refusal(404, "not_found", message)


def too_large(what: str, limit_bytes: int) -> Refusal:
    return Refusal(413, "too_large", f"{what} is larger than the limit of {limit_bytes >> 20} MiB.")


def quoted(text: str) -> str:
    """A caller's text, short and with no control characters, for use in a message."""
    return repr(text if len(text) <= 120 else text[:120] + "…")
