"""The actor that owns Streamable HTTP sessions. They live in the log, so they outlive the process."""

import secrets
from collections.abc import Collection, Mapping
from typing import assert_never

from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.base.clock import DAY_MS, HOUR_MS, Clock
from omniroute.base.keeper import Keeper

IDLE_LIMIT_MS = 7 * DAY_MS
TOUCH_EVERY_MS = HOUR_MS
"""Use is recorded this coarsely, so that calls do not each cost a second event."""
MAX_SESSIONS_PER_KEY = 2000


@frozen
class Session:
    id: str
    caller_id: str
    transport: str
    version: str
    seen_ms: int

    def is_live(self, now_ms: int) -> bool:
        return now_ms - self.seen_ms < IDLE_LIMIT_MS + TOUCH_EVERY_MS


@frozen
class SessionBook:
    by_id: Mapping[str, Session] = Factory(dict)


@event("sessions", "saved")
@frozen
class SessionSaved:
    session: Session


@event("sessions", "ended")
@frozen
class SessionsEnded:
    ids: tuple[str, ...]
    reason: str


@event("sessions", "restarted")
@frozen
class McpRestarted:
    by: str


SessionEvent = SessionSaved | SessionsEnded | McpRestarted
EVENTS = SessionEvent.__args__


def _fold(book: SessionBook, happened: SessionEvent) -> SessionBook:
    match happened:
        case SessionSaved(session):
            return SessionBook({**book.by_id, session.id: session})
        case SessionsEnded(ids):
            rest = dict(book.by_id)
            for ended in ids:
                del rest[ended]
            return SessionBook(rest)
        case McpRestarted():
            return SessionBook()
        case _:
            assert_never(happened)


def _ending(sessions: Collection[Session], reason: str) -> list[SessionEvent]:
    return [SessionsEnded(tuple(session.id for session in sessions), reason)] if sessions else []


class Sessions(Keeper[SessionBook]):
    def __init__(self, log: EventLog, clock: Clock) -> None:
        super().__init__(log, Fold("sessions", SessionBook(), _fold), sync=False)
        self._clock = clock

    async def open(self, caller_id: str, transport: str, version: str) -> Session:
        """At the cap, the key's longest idle session makes room: many clients never end theirs."""
        opened = Session(secrets.token_hex(16), caller_id, transport, version, self._clock())

        def decide(book: SessionBook) -> list[SessionEvent]:
            expired = [each for each in book.by_id.values() if not each.is_live(opened.seen_ms)]
            own = [each for each in book.by_id.values() if each.caller_id == caller_id]
            full = len(own) >= MAX_SESSIONS_PER_KEY and not any(each.caller_id == caller_id for each in expired)
            evicted = [min(own, key=lambda each: each.seen_ms)] if full else []
            return [*_ending(expired, "idle"), *_ending(evicted, "evicted"), SessionSaved(opened)]

        await self.change(decide)
        return opened

    async def resume(self, session_id: str, caller_id: str) -> Session | None:
        """Another key's session looks like one that does not exist."""
        session, now_ms = self.state.by_id.get(session_id), self._clock()
        if session is None or session.caller_id != caller_id or not session.is_live(now_ms):
            return None
        if now_ms - session.seen_ms >= TOUCH_EVERY_MS:
            touched = SessionSaved(evolve(session, seen_ms=now_ms))
            await self.change(lambda book: [touched] if book.by_id.get(session_id) == session else [])
        return self.state.by_id.get(session_id)

    async def end(self, session: Session) -> None:
        await self.change(lambda book: _ending([session] if session.id in book.by_id else [], "client"))

    async def end_all_but(self, transports: Collection[str]) -> None:
        await self.change(
            lambda book: _ending([each for each in book.by_id.values() if each.transport not in transports], "off")
        )

    async def restart(self, by: str) -> None:
        await self.change(lambda book: [McpRestarted(by)])

    def live(self) -> list[Session]:
        now_ms = self._clock()
        return [session for session in self.state.by_id.values() if session.is_live(now_ms)]
