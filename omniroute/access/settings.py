"""Daemon-wide switches."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import trio
from attrs import frozen
from msgspec import Meta, Struct

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.base.keeper import Keeper
from omniroute.base.money import MAX_BUDGET_USD

Transport = Literal["stdio", "sse", "streamable-http"]
ProfileName = Literal["aggressive", "balanced", "conservative"]
_Budget = Annotated[float, Meta(ge=0, le=MAX_BUDGET_USD)] | None
_Source = Annotated[str, Meta(min_length=1, max_length=2000)]
_OWNERS_ALONE = ("priceSource", "radarUrl", "radarPublicKey", "proxyFeedUrl")
_URL = re.compile(r"https?://[A-Za-z0-9.:\[\]_-]+(/[^\x00- ?#\x7f-\U0010ffff]*)?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]{1,255}")


class Values(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    mcp_enabled: bool = False
    mcp_transport: Transport = "stdio"
    allowed_origins: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    stream_pings: bool = True
    response_cache: bool = True
    skills_enabled: bool = True
    resilience_profile: Literal["default"] | ProfileName = "default"
    retention_days: Annotated[int, Meta(ge=32, le=36_500)] | None = 90
    """Monthly budgets and rate limits read single requests up to 31 days back."""
    time_zone: str = "UTC"
    daily_budget_usd: _Budget = None
    weekly_budget_usd: _Budget = None
    monthly_budget_usd: _Budget = None
    price_source: _Source = (
        "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
    )
    radar_url: _Source = "https://radar.omniroute.online"
    radar_public_key: _Source = "MCowBQYDK2VwAyEAgTRJp8E45rtMLo7LiigexGl230wGiV5/sZddXFfQUdY="
    proxy_feed_url: _Source = "https://1proxy-api.aitradepulse.com"

    def __post_init__(self) -> None:
        if not all(map(_ORIGIN.fullmatch, self.allowed_origins)):
            raise ValueError(
                "allowedOrigins: write each like https://host:port, in lower case, with no path or final /"
            )


@event("settings", "changed", topic="name")
@frozen
class SettingChanged:
    name: str
    value: Any
    by: str


def _fold(values: Values, changed: SettingChanged) -> Values:
    return msgspec.convert({**msgspec.to_builtins(values), changed.name: changed.value}, Values)


EVENTS = (SettingChanged,)


def _check(name: str, value: Any, caller: Caller) -> None:
    if name in _OWNERS_ALONE and not caller.is_owner:
        raise Refusal(403, "AUTH_SCOPE", f"Only the owner may change {name}.")
    if name == "timeZone":
        try:
            ZoneInfo(value)
        except (ValueError, KeyError, OSError):
            raise invalid(name, "must be an IANA name, such as Asia/Tokyo or UTC") from None
    elif name == "radarPublicKey":
        if "PRIVATE" in value:
            raise invalid(name, "must be the public key, not the private one")
    elif name in _OWNERS_ALONE and not (_URL.fullmatch(value) or (name == "priceSource" and Path(value).is_absolute())):
        path = ", or a file's full path" * (name == "priceSource")
        raise invalid(name, f"must be an http:// or https:// URL with no password or query{path}")


def settings_changes(values: Values, changes: Mapping[str, Any], caller: Caller) -> list[SettingChanged]:
    old = msgspec.to_builtins(values)
    new = msgspec.to_builtins(jsonio.convert({**old, **changes}, Values))
    changed = [SettingChanged(name, value, caller.id) for name, value in new.items() if value != old[name]]
    for change in changed:
        _check(change.name, change.value, caller)
    return changed


class Settings(Keeper[Values]):
    def __init__(self, log: EventLog) -> None:
        super().__init__(log, Fold("settings", Values(), _fold), sync=True)
        self.after_change: list[Callable[[], Awaitable[None]]] = []

    async def update(self, changes: Mapping[str, Any], caller: Caller) -> Values:
        """All or nothing. An unknown name is refused, since it may have been meant as a budget."""
        with trio.CancelScope(shield=True):
            values = await self.change(lambda values: settings_changes(values, changes, caller))
            await self.announce()
        return values

    async def announce(self) -> None:
        for follow in self.after_change:
            await follow()
