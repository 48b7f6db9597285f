"""The ledger of play tokens: the owner grants them, and keys pass them on."""

import uuid
from collections.abc import Mapping
from typing import Any

import trio
from attrs import Factory, frozen

from eventlog import EventLog, Fold, SideWrite, event
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal, invalid
from omniroute.base.keeper import Keeper
from omniroute.extensions.gamification.players import Players

MAX_AMOUNT = 10**9
MAX_TEXT_CHARS = 200
_MINT = ""
"""The sender of a grant."""
_REASON = "game/reason/"


@frozen
class Balances:
    by_key: Mapping[str, int] = Factory(dict)

    def of(self, key_id: str) -> int:
        return self.by_key.get(key_id, 0)


@event("game_ledger", "booked")
@frozen
class Booked:
    id: str
    """A keyed hash of the sender and the idempotency key."""
    sender: str
    receiver: str
    amount: int
    at_ms: int
    by: str


def _fold(balances: Balances, entry: Booked) -> Balances:
    paid = {} if entry.sender == _MINT else {entry.sender: balances.of(entry.sender) - entry.amount}
    return Balances({**balances.by_key, **paid, entry.receiver: balances.of(entry.receiver) + entry.amount})


class Tokens(Keeper[Balances]):
    def __init__(self, log: EventLog, players: Players, vault: Vault, clock: Clock) -> None:
        super().__init__(log, Fold("game_ledger", Balances(), _fold), sync=True)
        self._players = players
        self._vault = vault
        self._clock = clock
        self._booking = trio.Lock()

    async def grant(self, caller: Caller, to: str, amount: int, reason: str | None, once: str | None) -> dict[str, Any]:
        if not caller.is_owner:
            raise Refusal(403, "AUTH_SCOPE", "Only the owner may grant tokens.")
        return await self._book(caller, _MINT, self._players.existing(caller, to), amount, reason, once)

    async def transfer(
        self, caller: Caller, sender: str | None, to: str, amount: int, reason: str | None, once: str | None
    ) -> dict[str, Any]:
        sender, receiver = self._players.acting(caller, sender), self._players.existing(caller, to)
        if sender == receiver:
            return {"success": False, "idempotencyKey": "", "error": "self_transfer", "balance": self.state.of(sender)}
        return await self._book(caller, sender, receiver, amount, reason, once)

    async def entries(self, key_id: str, offset: int, limit: int) -> list[dict[str, Any]]:
        """Newest first."""
        rows = await self._log.query(
            """SELECT game_ledger.*, value FROM game_ledger LEFT JOIN side_values ON key = :prefix || id
               WHERE sender = :key OR receiver = :key ORDER BY position DESC LIMIT :limit OFFSET :offset""",
            {"prefix": _REASON, "key": key_id, "limit": limit, "offset": offset},
        )
        return [
            {"fromApiKeyId": row["sender"] or None, "toApiKeyId": row["receiver"], "amount": row["amount"]}
            | {"reason": row["value"].decode() if row["value"] else "transfer" if row["sender"] else "grant"}
            | {"createdAt": iso(row["at_ms"])}
            for row in rows
        ]

    async def _book(
        self, caller: Caller, sender: str, receiver: str, amount: int, reason: str | None, once: str | None
    ) -> dict[str, Any]:
        if not 0 < amount <= MAX_AMOUNT:
            raise invalid("amount", f"must be a whole number from 1 to {MAX_AMOUNT:,}")
        for field, text in (("reason", reason), ("idempotencyKey", once)):
            if len(text or "") > MAX_TEXT_CHARS:
                raise invalid(field, f"may have {MAX_TEXT_CHARS} characters")
        once = once or str(uuid.uuid4())
        id = self._vault.keyed_hash(f"{sender}\n{once}".encode())[:32]
        outcome: dict[str, Any] = {"success": True, "idempotencyKey": once}
        async with self._booking:
            # A booking whose caller left may still be on its way. It is in the table once this returns.
            balances = await self.change(lambda _: [])
            if earlier := await self._log.query("SELECT receiver, amount FROM game_ledger WHERE id = :id", {"id": id}):
                if earlier != [{"receiver": receiver, "amount": amount}]:
                    raise Refusal(409, "conflict", "idempotencyKey: was used for another amount or receiver")
            elif sender != _MINT and balances.of(sender) < amount:
                outcome |= {"success": False, "error": "insufficient_balance"}
            else:
                note = [SideWrite(_REASON + id, reason.encode())] if reason else []
                booked = Booked(id, sender, receiver, amount, self._clock(), caller.id)
                balances = await self.change(lambda _: [booked, *note])
        return outcome | {"balance": balances.of(sender or receiver)}
