"""Daemon-wide switches."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import trio
from attrs import frozen
from msgspec import Meta, Struct

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.keeper import Keeper

Transport = Literal["stdio", "sse", "streamable-http"]
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]{1,255}")


class Values(Struct, frozen=True, rename="camel"):
    mcp_enabled: bool = False
    mcp_transport: Transport = "stdio"
    allowed_origins: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    stream_pings: bool = True

    def __post_init__(self) -> None:
        if not all(map(_ORIGIN.fullmatch, self.allowed_origins)):
            raise ValueError(
                "allowedOrigins: write each like https://host:port, in lower case, with no path or final /"
            )


@event("settings", "changed")
@frozen
class SettingChanged:
    name: str
    value: Any
    by: str


def _fold(values: Values, changed: SettingChanged) -> Values:
    return msgspec.convert({**msgspec.to_builtins(values), changed.name: changed.value}, Values)


EVENTS = (SettingChanged,)


class Settings(Keeper[Values]):
    def __init__(self, log: EventLog) -> None:
        super().__init__(log, Fold("settings", Values(), _fold), sync=True)
        self.after_change: list[Callable[[], Awaitable[None]]] = []

    async def update(self, changes: Mapping[str, Any], caller: Caller) -> Values:
        """All or nothing. Unknown names are dropped."""

        def decide(values: Values) -> list[SettingChanged]:
            old = msgspec.to_builtins(values)
            new = msgspec.to_builtins(jsonio.convert({**old, **changes}, Values))
            return [SettingChanged(name, value, caller.id) for name, value in new.items() if value != old[name]]

        with trio.CancelScope(shield=True):
            values = await self.change(decide)
            for follow in self.after_change:
                await follow()
        return values
