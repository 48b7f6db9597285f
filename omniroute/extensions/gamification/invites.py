"""Invites, which expire. Their codes and tokens are kept only as keyed hashes."""

import secrets
import string
from collections.abc import Mapping
from typing import Any, assert_never

from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.clock import DAY_MS, Clock, iso, new_id
from omniroute.base.errors import Refusal, invalid, not_found
from omniroute.base.keeper import Keeper, without
from omniroute.extensions.gamification.players import Players
from omniroute.extensions.gamification.rules import XP
from omniroute.extensions.gamification.servers import server_url

DEFAULT_DAYS, MAX_DAYS = 7, 365
MAX_USES = 10_000
MAX_PER_KEY = 100
CODE_CHARS = 8


@frozen
class Invite:
    id: str
    host: str
    digests: tuple[str, ...]
    server_url: str | None
    max_uses: int
    created_ms: int
    expires_ms: int
    uses: int = 0

    def status(self, now_ms: int) -> str:
        return "used up" if self.uses >= self.max_uses else "expired" if self.expires_ms <= now_ms else "open"

    def describe(self, now_ms: int) -> dict[str, Any]:
        about = {"id": self.id, "apiKeyId": self.host, "serverUrl": self.server_url, "status": self.status(now_ms)}
        return about | {"uses": self.uses, "maxUses": self.max_uses, "expiresAt": iso(self.expires_ms)}


@frozen
class GuestBook:
    invites: Mapping[str, Invite] = Factory(dict)
    guests: frozenset[str] = frozenset()


@event("game_invites", "issued")
@frozen
class Issued:
    invite: Invite
    by: str


@event("game_invites", "redeemed")
@frozen
class Redeemed:
    id: str
    guest: str
    by: str


@event("game_invites", "revoked")
@frozen
class Revoked:
    id: str
    by: str


def _fold(book: GuestBook, happened: Issued | Redeemed | Revoked) -> GuestBook:
    match happened:
        case Issued(invite):
            still_open = {id: each for id, each in book.invites.items() if each.status(invite.created_ms) == "open"}
            return evolve(book, invites=still_open | {invite.id: invite})
        case Redeemed(id, guest):
            used = evolve(book.invites[id], uses=book.invites[id].uses + 1)
            return GuestBook({**book.invites, id: used}, book.guests | {guest})
        case Revoked(id):
            return evolve(book, invites=without(book.invites, id))
        case _:
            assert_never(happened)


class Invites(Keeper[GuestBook]):
    def __init__(self, log: EventLog, players: Players, vault: Vault, clock: Clock) -> None:
        super().__init__(log, Fold("game_invites", GuestBook(), _fold), sync=True)
        self._players = players
        self._vault = vault
        self._clock = clock

    def describe(self) -> list[dict[str, Any]]:
        return [invite.describe(self._clock()) for invite in self.state.invites.values()]

    async def issue(
        self, caller: Caller, host: str | None, url: str | None, max_uses: int, days: int = DEFAULT_DAYS
    ) -> dict[str, Any]:
        """The code and token are never seen again."""
        for field, value, most in (("maxUses", max_uses, MAX_USES), ("expiresInDays", days, MAX_DAYS)):
            if not 0 < value <= most:
                raise invalid(field, f"must be a whole number from 1 to {most:,}")
        host, now_ms = self._players.acting(caller, host), self._clock()
        url = server_url(url, "serverUrl", own_port=-1) if url else None
        code = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(CODE_CHARS))
        token = secrets.token_urlsafe(32)
        digests = (self._digest(code), self._digest(token))
        invite = Invite(new_id("inv", now_ms), host, digests, url, max_uses, now_ms, now_ms + days * DAY_MS)

        def decide(book: GuestBook) -> list[Issued]:
            if (
                sum(each.host == host and each.status(now_ms) == "open" for each in book.invites.values())
                >= MAX_PER_KEY
            ):
                raise Refusal(409, "too_many", f"This key has {MAX_PER_KEY} open invites, which is the limit.")
            return [Issued(invite, caller.id)]

        await self.change(decide)
        return {"code": code, "token": token, **invite.describe(now_ms)}

    async def redeem(self, caller: Caller, guest: str | None, secret: str) -> dict[str, Any]:
        guest_id, found = self._players.acting(caller, guest), self._find(self.state, secret)

        def decide(book: GuestBook) -> list[Redeemed]:
            invite = self._find(book, secret)
            if (status := invite.status(self._clock())) != "open":
                raise Refusal(409, "invite_closed", f"This invite is {status}.")
            if invite.host == guest_id:
                raise Refusal(409, "own_invite", "A key cannot redeem its own invite.")
            if guest_id in book.guests:
                raise Refusal(409, "already_redeemed", "This key has redeemed an invite already.")
            return [Redeemed(invite.id, guest_id, caller.id)]

        await self.change(decide)
        return {"apiKeyId": guest_id, "invitedBy": found.host, "serverUrl": found.server_url, "xp": XP["invites"]}

    async def revoke(self, caller: Caller, id_or_secret: str) -> None:
        def decide(book: GuestBook) -> list[Revoked]:
            return [Revoked((book.invites.get(id_or_secret) or self._find(book, id_or_secret)).id, caller.id)]

        await self.change(decide)

    def _find(self, book: GuestBook, secret: str) -> Invite:
        digest = self._digest(secret.strip())
        if (found := next((each for each in book.invites.values() if digest in each.digests), None)) is None:
            raise not_found("No such invite. It may be mistyped, revoked, used up or expired.")
        return found

    def _digest(self, secret: str) -> str:
        return self._vault.keyed_hash(secret.encode())
