"""The copies that we hold of outside lists: prices, Radar and proxies. A failed sync leaves the old copy."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Generic, Literal, TypeVar
from urllib.parse import urljoin

import msgspec
import trio
from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, SideWrite, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal, too_large
from omniroute.base.keeper import Keeper
from omniroute.providers.http import Disconnected, HttpClient
from omniroute.providers.tunnel import Unreachable

T = TypeVar("T")
FeedName = Literal["prices", "radar", "proxies"]
DOWNLOAD_S = 30
MAX_REDIRECTS = 3


@frozen
class FeedStatus:
    saved_ms: int | None = None
    count: int = 0
    version: str | None = None
    tier: str | None = None
    tried_ms: int | None = None
    error_code: str | None = None
    failures: int = 0


@frozen
class Shelf:
    by_name: Mapping[str, FeedStatus] = Factory(dict)

    def status(self, name: FeedName) -> FeedStatus:
        return self.by_name.get(name) or FeedStatus()


@event("feeds", "synced")
@frozen
class FeedSynced:
    name: FeedName
    status: FeedStatus
    by: str


EVENTS = (FeedSynced,)


class Feeds(Keeper[Shelf]):
    """A list lies beside the log, so that each sync replaces the last instead of adding to the log."""

    def __init__(self, log: EventLog, clock: Clock, http: HttpClient) -> None:
        fold = Fold("feeds", Shelf(), lambda shelf, synced: Shelf({**shelf.by_name, synced.name: synced.status}))
        super().__init__(log, fold, sync=True)
        self._clock = clock
        self._http = http

    async def save(
        self,
        name: FeedName,
        content: object,
        status: FeedStatus,
        by: Caller,
        check: Callable[[FeedStatus], None] | None = None,
    ) -> None:
        def decide(shelf: Shelf) -> list[object]:
            if check:
                check(shelf.status(name))
            saved = evolve(status, saved_ms=self._clock(), tried_ms=self._clock())
            return [FeedSynced(name, saved, by.id), SideWrite(f"feed/{name}", jsonio.encode(content))]

        await self.change(decide)

    @asynccontextmanager
    async def noting_failure(self, name: FeedName, by: Caller) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            code = refusal.code

            def decide(shelf: Shelf) -> list[object]:
                old = shelf.status(name)
                return [
                    FeedSynced(
                        name, evolve(old, tried_ms=self._clock(), error_code=code, failures=old.failures + 1), by.id
                    )
                ]

            await self.change(decide)
            raise

    async def stored(self, name: FeedName) -> bytes | None:
        key = f"feed/{name}"
        return (await self._log.in_reader(lambda: self._log.store.side_values(key))).get(key)

    async def download(
        self, url: str, limit_bytes: int, headers: Mapping[str, str] | None = None
    ) -> tuple[bytes, Mapping[str, str]]:
        """A redirect is followed only to https://, and without the headers."""
        host = url.split("/")[2]
        try:
            with trio.fail_after(DOWNLOAD_S):
                for _ in range(1 + MAX_REDIRECTS):
                    async with self._http.request("GET", url, headers or {}, connect_timeout_s=DOWNLOAD_S) as reply:
                        body = await reply.read_up_to(limit_bytes + 1)
                    url, headers = urljoin(url, reply.headers.get("location", "")), None
                    if not (300 <= reply.status < 400 and url.startswith("https://") and url.isascii()):
                        break
        except (Unreachable, Disconnected, ValueError, trio.TooSlowError) as error:
            raise Refusal(
                502, "unreachable", f"{host} could not be read: {str(error) or 'it took too long'}."
            ) from None
        if reply.status != 200:
            raise Refusal(502, "http_error", f"{host} answered with HTTP {reply.status}.")
        if len(body) > limit_bytes:
            raise too_large("The feed", limit_bytes)
        return body, reply.headers


class Held(Generic[T]):
    """A feed's content, read when it is first needed and again after each sync."""

    def __init__(self, feeds: Feeds, name: FeedName, kind: type[T], empty: T) -> None:
        self.content = empty
        self._feeds = feeds
        self._name: FeedName = name
        self._kind = kind
        self._status: FeedStatus | None = None

    async def load(self) -> T:
        while (status := self._feeds.state.by_name.get(self._name)) is not self._status:
            if stored := await self._feeds.stored(self._name):
                self.content = msgspec.json.decode(stored, type=self._kind)
            self._status = status
        return self.content
