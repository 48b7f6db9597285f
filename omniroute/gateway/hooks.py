"""How plugins, which live above the gateway, take part in a request."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from omniroute.gateway.call import Answer, Call


class Hooks(Protocol):
    @property
    def is_on(self) -> bool: ...

    async def around(self, call: Call, complete: Callable[[Call], Awaitable[Answer]]) -> Answer:
        """May change the call or its answer, or refuse it."""
