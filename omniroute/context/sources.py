"""The actor that owns which sources are set up, and how."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import trio
from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, SideWrite, event
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.keeper import Keeper, without
from omniroute.context.options import KINDS, Options, ServiceOptions, SyncOptions, setup_command
from omniroute.providers.addresses import checked_key, checked_url

T = TypeVar("T", bound=Options, covariant=True)
Trial = Callable[["Source[Any]"], Awaitable[Mapping[str, Any]]]
"""Tries a source before it is saved. It raises a `Refusal`, or gives settings to add."""


@frozen
class Entry:
    values: dict[str, Any]
    """Only those that the owner gave, so that defaults can move on."""
    secret_id: str | None
    since_ms: int


@frozen
class SourceBook:
    entries: Mapping[str, Entry] = Factory(dict)


@event("sources", "set", topic="name")
@frozen
class SourceSet:
    name: str
    entry: Entry | None
    by: str


EVENTS = (SourceSet,)


class Source(NamedTuple, Generic[T]):
    name: str
    options: T
    token: str = ""
    since_ms: int = 0

    @property
    def bearer(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}


def _fold(book: SourceBook, changed: SourceSet) -> SourceBook:
    others = without(book.entries, changed.name)
    return SourceBook({**others, changed.name: changed.entry} if changed.entry else others)


class Sources(Keeper[SourceBook]):
    def __init__(self, log: EventLog, vault: Vault, clock: Clock, own_port: int) -> None:
        super().__init__(log, Fold("sources", SourceBook(), _fold), sync=True)
        self.changed = trio.Event()
        """Set, and replaced, at each change."""
        self._vault = vault
        self._clock = clock
        self._own_port = own_port
        self.editing = trio.Lock()

    def find(self, name: str, type: type[T], book: SourceBook | None = None) -> Source[T] | None:
        if (entry := (book or self.state).entries.get(name)) is None:
            return None if KINDS[name].setup else Source(name, type())
        token = self._vault.reveal(entry.secret_id) if entry.secret_id else ""
        options: Any = _options(name, entry.values)
        return Source(name, options, token, entry.since_ms)

    def require(self, name: str, type: type[T]) -> Source[T]:
        if (found := self.find(name, type)) is None:
            raise Refusal(409, "not_set_up", f"{name} is not set up. Run `{setup_command(name)}`.")
        return found

    def describe(self, name: str) -> dict[str, Any]:
        found = self.find(_known(name), KINDS[name].options)
        values = msgspec.to_builtins(found.options) if found else {}
        return {"name": name, "connected": bool(found), "hasToken": bool(found and found.token), **values}

    async def set(self, name: str, fields: Mapping[str, Any], caller: Caller, trial: Trial | None) -> None:
        """Merges into the old settings, and `null` restores a default. A failed trial leaves them as they were."""
        async with self.editing:
            source, entry = self.prepared(self.state, name, fields)
            entry = evolve(entry, values=entry.values | dict(await trial(source) if trial else {}))
            await self._commit(self.setting(name, entry, source.token if "token" in fields else None, caller))

    async def remove(self, name: str, caller: Caller) -> None:
        async with self.editing:
            if _known(name) in self.state.entries:
                await self._commit(self.setting(name, None, None, caller))

    def prepared(self, book: SourceBook, name: str, fields: Mapping[str, Any]) -> tuple[Source[Options], Entry]:
        """What a change would make of a source. Hold `editing` until it is saved."""
        before = self.find(_known(name), KINDS[name].options, book)
        old = book.entries.get(name) or Entry({}, None, self._clock())
        given = {field: self._checked(field, value) for field, value in fields.items()}
        token = given.pop("token", before.token if before else None) or ""
        values = {field: value for field, value in (old.values | given).items() if value is not None}
        if before and _origin(before.options) != _origin(_options(name, values)):
            if token and "token" not in fields:
                raise invalid("token", "must be given again, since baseUrl names another server")
            values = values if "certificateSha256" in given else without(values, "certificateSha256")
        source = Source(name, _options(name, values), token)
        _check_whole(source)
        return source, evolve(old, values=values)

    def setting(self, name: str, entry: Entry | None, token: str | None, caller: Caller) -> list[object]:
        """The event and its side writes. A `token` of `None` keeps the stored one, and an empty one erases it."""
        sealed = [self._vault.seal(token)] if token else []
        if entry and token is not None:
            entry = evolve(entry, secret_id=sealed[0].key if sealed else None)
        old = self.state.entries.get(name)
        gone = old.secret_id if old and old.secret_id != (entry and entry.secret_id) else None
        return [SourceSet(name, entry, caller.id), *sealed, *([SideWrite(gone, None)] if gone else [])]

    def announce(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    async def _commit(self, decided: list[object]) -> None:
        with trio.CancelScope(shield=True):
            await self.change(lambda _: decided)
        self.announce()

    def _checked(self, field: str, value: Any) -> Any:
        if value is None or not (field in ("token", "baseUrl") or field.endswith("Path")):
            return value
        text = jsonio.convert(value, str, at=field)
        if field == "token":
            return checked_key(text, field)
        if field == "baseUrl":
            return checked_url(text, self._own_port)
        try:
            if (path := Path(text).expanduser()).is_absolute() and path.is_dir():
                return str(path.resolve())
        except (OSError, RuntimeError):
            pass
        raise invalid(field, f"{quoted(text)} must be the absolute path of a folder that exists")


def _known(name: str) -> str:
    if name not in KINDS:
        raise not_found(f"No source is named {quoted(name)}. There are {', '.join(KINDS)}.")
    return name


def _options(name: str, values: Mapping[str, Any]) -> Options:
    return jsonio.convert({**KINDS[name].defaults, **values}, KINDS[name].options)


def _origin(options: Options) -> object:
    return urlsplit(options.base_url)[:2] if isinstance(options, ServiceOptions) else None


def _check_whole(source: Source[Options]) -> None:
    options = source.options
    if KINDS[source.name].needs_token and not source.token:
        raise invalid("token", f"is required: `{setup_command(source.name)}`")
    if source.token and not isinstance(options, ServiceOptions):
        raise invalid("token", f"{source.name} takes none")
    if isinstance(options, SyncOptions):
        vault, other = Path(options.vault_path), Path(options.other_path)
        if vault.is_relative_to(other) or other.is_relative_to(vault):
            raise invalid("otherPath", "must lie apart from the vault: neither folder may hold the other")
