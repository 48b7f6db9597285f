"""The records of calls to providers, from which all usage is derived."""

from typing import Literal, NamedTuple, get_args

from attrs import frozen

from eventlog import event
from omniroute.spend.prices import Rates
from omniroute.wire.reply import Usage

Uncalled = Literal["unfit", "over_budget", "unpriced", "busy", "reused"]
Cancelled = Literal["deadline", "caller_left", "daemon_stopped", "internal_error", "not_needed"]
Failure = Literal[
    "unreachable", "http_error", "error_in_reply", "invalid_reply", "cut", "first_output_timeout", "idle_timeout"
]
Outcome = Literal["answered", Uncalled, Cancelled, Failure]
UNCALLED = frozenset(get_args(Uncalled))
FAILURES = frozenset(get_args(Failure))


class Traits(NamedTuple):
    """What routing may know of a request's content. The two tags are keyed hashes."""

    conversation: int = 0
    continues: bool = False
    prefix: int = 0
    has_images: bool = False
    has_tools: bool = False
    embeddings: bool = False


@event("requests", "attempt_ended", topic="request_id")
@frozen
class AttemptEnded:
    request_id: str
    caller_id: str
    combo: str | None
    provider: str
    model: str
    key: str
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
    unconfirmed_nano_usd: int
    """The rest of its reservation, if the provider may have gone on and billed that."""
    final: bool
    """It is the request's answer."""
    fell_back: bool
    traits: Traits
    cache_marked: bool
    slot: int | None
    """That of the reservation which it settles."""
    dropped: tuple[str, ...]
    """The names of what the target was not sent, or if it was not called, of what stood in the way."""


@event("requests", "failed", topic="request_id")
@frozen
class RequestFailed:
    request_id: str
    caller_id: str
    combo: str | None
    duration_ms: int
    code: str


@event("requests", "reserved")
@frozen
class Reserved:
    """Comes before a call under a hard budget, with the most that the call can cost."""

    slot: int
    """Unique among open reservations, and then used again, which keeps their table small."""
    request_id: str
    caller_id: str
    combo: str | None
    provider: str
    model: str
    key: str
    nano_usd: int


@event("requests", "reservation_lost", topic="reserved.request_id")
@frozen
class ReservationLost:
    """The daemon died during the call, so nobody knows what it cost."""

    reserved: Reserved
    reserved_ms: int


EVENTS = (AttemptEnded, RequestFailed, Reserved, ReservationLost)
