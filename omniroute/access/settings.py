"""Daemon-wide switches."""

from collections.abc import Mapping
from typing import Any

import msgspec
from attrs import frozen
from msgspec import Struct

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.keeper import Keeper


class Values(Struct, frozen=True, rename="camel"):
    stream_pings: bool = True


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

    async def update(self, changes: Mapping[str, Any], caller: Caller) -> Values:
        """All or nothing. Unknown names are dropped."""

        def decide(values: Values) -> list[SettingChanged]:
            old = msgspec.to_builtins(values)
            new = msgspec.to_builtins(jsonio.convert({**old, **changes}, Values))
            return [SettingChanged(name, value, caller.id) for name, value in new.items() if value != old[name]]

        return await self.change(decide)
