"""A request as an interface hands it to the gateway."""

from collections.abc import Awaitable, Callable

from attrs import Factory, frozen

from omniroute.access.callers import Caller
from omniroute.gateway.attempt import Attempt
from omniroute.providers.roster import Task
from omniroute.routing.contest import Pack
from omniroute.routing.decision import Route
from omniroute.routing.plan import Candidate
from omniroute.spend.attempts import AttemptEnded
from omniroute.wire.inbound import Inbound

DEADLINE_S = 3600

Send = Callable[[Attempt, bytes], Awaitable[None]]
"""Takes the next bytes of a streamed reply, and the attempt that they come from."""


async def never_streamed(attempt: Attempt, data: bytes) -> None:
    raise AssertionError("a streamed request needs somewhere to send its reply")


@frozen
class Wishes:
    """What a caller may say beside the body."""

    budget_nano_usd: int | None = None
    role: Task | None = None
    pack: Pack | None = None
    session: bytes = b""
    idempotency_key: bytes = b""
    no_cache: bool = False
    no_memory: bool = False
    compression: str = ""


@frozen
class Call:
    request_id: str
    caller: Caller
    request: Inbound
    wishes: Wishes = Wishes()
    deadline_s: float = DEADLINE_S
    on_attempt: Callable[[int, Candidate], Awaitable[None]] | None = None
    notices: dict[str, str] = Factory(dict)
    """What the gateway has to tell the caller, by the name of its header."""


@frozen
class Answer:
    route: Route
    attempt: Attempt
    attempts: list[AttemptEnded]
