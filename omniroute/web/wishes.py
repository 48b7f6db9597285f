"""The request headers by which a caller of `/v1` steers the gateway."""

from typing import Annotated

from msgspec import Meta, Struct

from omniroute.base import jsonio
from omniroute.base.money import MAX_BUDGET_USD, to_nano_usd
from omniroute.gateway.call import Wishes
from omniroute.providers.roster import Task
from omniroute.routing.contest import Pack
from omniroute.web.asgi import Exchange


class _Steering(Struct, rename=lambda name: f"x-omniroute-{name}"):
    budget: Annotated[float, Meta(ge=0, le=MAX_BUDGET_USD)] | None = None
    role: Task | None = None
    mode: Pack | None = None


_STEERING = (b"x-omniroute-budget", b"x-omniroute-role", b"x-omniroute-mode")
_SESSIONS = (b"x-claude-code-session-id", b"session-id", b"x-session-id")
_NO_STEERING = _Steering()


def read_wishes(exchange: Exchange) -> Wishes:
    headers = exchange.headers
    given = {name.decode(): exchange.header(name) for name in _STEERING if name in headers}
    steering = jsonio.convert(given, _Steering, strict=False) if given else _NO_STEERING
    control = headers.get(b"cache-control", b"").lower()
    return Wishes(
        None if steering.budget is None else to_nano_usd(steering.budget),
        steering.role,
        steering.mode,
        session=b"".join([headers.get(name, b"") for name in _SESSIONS]),
        no_memory=headers.get(b"x-omniroute-no-memory", b"").lower() == b"true",
        compression=exchange.header(b"x-omniroute-compression"),
        idempotency_key=headers.get(b"idempotency-key") or headers.get(b"x-request-id", b""),
        no_cache=b"no-cache" in control
        or b"no-store" in control
        or headers.get(b"x-omniroute-no-cache", b"").lower() == b"true",
    )
