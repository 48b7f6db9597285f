"""The record of one call to a provider, from which all usage is derived."""

from typing import Literal

from attrs import frozen

from eventlog import event
from omniroute.spend.prices import Rates
from omniroute.wire.reply import Usage

Outcome = Literal[
    "answered",
    "unfit",
    "unreachable",
    "http_error",
    "error_in_reply",
    "invalid_reply",
    "cut",
    "first_output_timeout",
    "idle_timeout",
    "deadline",
    "caller_left",
    "daemon_stopped",
    "internal_error",
]


@event("requests", "attempt_ended", topic="request_id")
@frozen
class AttemptEnded:
    request_id: str
    caller_id: str
    combo: str | None
    provider: str
    model: str
    outcome: Outcome
    status: int | None
    offset_ms: int
    """From the start of the request to the start of this attempt."""
    duration_ms: int
    first_output_ms: int | None
    usage: Usage
    estimated: bool
    """The provider reported no usage, so it was worked out from sizes."""
    rates: Rates | None
    nano_usd: int | None
    last: bool
    """No further attempt follows."""
    dropped: tuple[str, ...] = ()
    """The names of what the target was not sent, or if it is unfit, of what it cannot take."""


EVENTS = (AttemptEnded,)
