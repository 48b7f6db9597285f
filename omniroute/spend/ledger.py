"""Holds hard budgets: a call reserves the most that it can cost before it is sent, and settles on what it did cost.

Checking and reserving are one step with no await between them. The sums in memory are those of the usage tables.
"""

import logging
from collections.abc import Callable, Sequence
from operator import sub
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import trio
from attrs import define, frozen

from eventlog import EventLog, Record, StorageError
from omniroute.base.arrears import Arrears
from omniroute.base.clock import iso, iso_or_none
from omniroute.base.money import dollars, to_usd
from omniroute.base.periods import SPANS
from omniroute.spend.attempts import AttemptEnded, ReservationLost, Reserved
from omniroute.spend.budgets import EVERYONE, Budget
from omniroute.spend.tables import SUBJECT
from omniroute.spend.usage import UsageBook

logger = logging.getLogger(__name__)

WARN_AT_SHARE = 0.8


@frozen
class Need:
    """What a call may cost."""

    prompt_nano_usd: int
    output_rate: int
    """For a million tokens."""
    wanted_tokens: int
    least_tokens: int
    shares: int = 1
    """It takes only one of so many parts of what is left, if `modest_tokens` fit in that."""
    modest_tokens: int = 0

    def cost(self, output_tokens: int) -> int:
        return self.prompt_nano_usd - (-output_tokens * self.output_rate // 1_000_000)

    def tokens_within(self, nano_usd: int) -> int | None:
        nano_usd = min(nano_usd, max(nano_usd // self.shares, self.cost(max(self.modest_tokens, self.least_tokens))))
        if self.cost(self.wanted_tokens) <= nano_usd:
            return self.wanted_tokens
        if self.cost(self.least_tokens) <= nano_usd:
            return (nano_usd - self.prompt_nano_usd) * 1_000_000 // self.output_rate
        return None


@frozen
class Hold:
    slot: int
    holders: tuple[str, ...]
    nano_usd: int
    output_tokens: int


class OverBudget(Exception):
    def __init__(self, budget: Budget, left: int, needed: int, *, only_held: bool) -> None:
        self.budget = budget
        self.only_held = only_held
        """Other calls had reserved what was missing."""
        self.left = max(left, 0)
        self.needed = needed


@define
class _Account:
    since_ms: int
    position: int
    """The events up to here were counted when it was read."""
    rebuilds: int
    before: tuple[int, int] | None = None
    spent: int = 0
    unconfirmed: int = 0
    warned: bool = False


class _Entry(NamedTuple):
    events: Sequence[object]
    ended: AttemptEnded | None
    hold: Hold | None

    @property
    def all_events(self) -> Sequence[object]:
        return [*self.events, self.ended] if self.ended else self.events


class Ledger:
    def __init__(self, log: EventLog, usage: UsageBook) -> None:
        self._log = log
        self._usage = usage
        self._accounts: dict[str, dict[str, _Account]] = {}
        """By holder and budget name."""
        self._held: dict[str, int] = {}
        self._free_slots: list[int] = []
        self._slots_made = 0
        self._logged_slots: set[int] = set()
        self._owed = Arrears[_Entry]("ledger", lambda: self.record([]))
        """What the store refused. It goes with the next commit, and stays reserved until then."""
        self.child = self._owed.child
        self._loading = trio.Lock()
        self._queues = WeakValueDictionary[str, trio.Lock]()
        self._settled = trio.lowlevel.ParkingLot()

    async def close_interrupted(self) -> None:
        """At a start. What a crash left open goes on counting in full."""
        columns = ", ".join(["slot", "request_id", *SUBJECT, "nano_usd", "at_ms"])
        rows = await self._log.query(f"SELECT {columns} FROM reservations", {})
        if lost := [ReservationLost(Reserved(*cells), at_ms) for *cells, at_ms in map(dict.values, rows)]:
            await self._log.append(lost)

    async def reserve(
        self, request_id: str, caller_id: str, budgets: Callable[[], list[Budget]], need: Need, wait_s: float
    ) -> Hold:
        """Waits for other calls if only they are in the way. Raises `OverBudget`.

        The hold is to be logged before its call is sent, and then handed to `record`.
        """
        holders = (request_id, caller_id, EVERYONE)
        tokens = self._ready(current := await self._loaded(budgets), need)
        queue = request_id if not current or min(current, key=self._free).name == "request" else caller_id
        if tokens is not None and queue not in self._queues:
            return self._hold(holders, need, tokens)
        with trio.move_on_after(wait_s):
            async with self._queues.setdefault(queue, trio.Lock()):  # In turn, so that large calls do not starve.
                while (tokens := self._ready(await self._loaded(budgets), need)) is None:
                    await self._settled.park()
                return self._hold(holders, need, tokens)
        tightest = min(await self._loaded(budgets), key=self._free, default=None)
        tokens = need.tokens_within(self._free(tightest)) if tightest else need.wanted_tokens
        if tokens is None:
            assert tightest is not None
            raise OverBudget(tightest, self._free(tightest), need.cost(need.least_tokens), only_held=True)
        return self._hold(holders, need, tokens)

    async def record(
        self,
        events: Sequence[object],
        ended: AttemptEnded | None = None,
        hold: Hold | None = None,
        *,
        begun: bool = False,
    ) -> None:
        """Commits a request's events, and settles the attempt among them. Call it shielded from cancellation.

        If the store refuses them, they are written later if they cost something, or end what has `begun` in the log.
        """
        entries = [*self._owed.take(), _Entry(events, ended, hold)]
        try:
            records = await self._log.append([event for entry in entries for event in entry.all_events])
        except StorageError:
            costs = ended and (ended.nano_usd != 0 or ended.usage.prompt)
            if not (begun or costs or (hold and hold.slot in self._logged_slots)):
                self._release(entries.pop().hold)
            for entry in entries:
                self._owed.add(entry)
            raise
        self._logged_slots.update(event.slot for event in events if isinstance(event, Reserved))
        for entry in entries:
            if entry.ended and self._accounts:
                self._count(entry.ended, records[0])
            self._release(entry.hold)

    def _count(self, attempt: AttemptEnded, commit: Record[Any]) -> None:
        for holder in (attempt.request_id, attempt.caller_id, EVERYONE):
            for name, account in self._accounts.get(holder, {}).items():
                # A clock that went back may date it in an earlier day, week or month, and it counts there.
                if commit.position > account.position and (commit.at_ms >= account.since_ms or name not in SPANS):
                    account.spent += attempt.nano_usd or 0
                    account.unconfirmed += attempt.unconfirmed_nano_usd

    async def sums(self, holder: str, since_ms: int = 0) -> tuple[int, int]:
        """What is spent, and what is unconfirmed."""
        total = await self._usage.spent(since_ms, None if holder == EVERYONE else holder)
        return total["nano_usd"], total["unconfirmed_nano_usd"]

    def forget(self, request_id: str) -> None:
        self._accounts.pop(request_id, None)

    async def warnings(self, budgets: Callable[[], list[Budget]]) -> list[Budget]:
        """Those that are nearly used up. The daemon's output says so once for each."""
        nearly = [
            each for each in await self._loaded(budgets) if self._status(each) != "active" and each.name != "request"
        ]
        for budget in nearly:
            if not (account := self._accounts[budget.holder][budget.name]).warned:
                account.warned = True
                left, limit = dollars(max(self._left(budget), 0)), dollars(budget.nano_usd)
                logger.warning("%s (%s) has %s left of %s", budget.title, budget.holder, left, limit)
        return nearly

    async def describe(self, budget: Budget) -> dict[str, Any]:
        await self._loaded(lambda: [budget])
        account = self._accounts[budget.holder][budget.name]
        return {
            "name": budget.name,
            "action": budget.action,
            "status": self._status(budget),
            "limit": to_usd(budget.nano_usd),
            "spent": to_usd(account.spent),
            "unconfirmed": to_usd(account.unconfirmed),
            "reserved": to_usd(self._held.get(budget.holder, 0)),
            "remaining": to_usd(max(self._left(budget), 0)),
            "since": iso(budget.since_ms),
            "resetsAt": iso_or_none(budget.resets_ms),
        }

    def _ready(self, budgets: list[Budget], need: Need) -> int | None:
        """The output limit with which a call can go now, or `None` if it has to wait for others."""
        if (tightest := min(budgets, key=self._left, default=None)) is None:
            return need.wanted_tokens
        if (tokens := need.tokens_within(self._left(tightest))) is None:
            raise OverBudget(tightest, self._left(tightest), need.cost(need.least_tokens), only_held=False)
        return tokens if need.cost(tokens) <= min(map(self._free, budgets)) else None

    def _left(self, budget: Budget) -> int:
        account = self._accounts[budget.holder][budget.name]
        return budget.nano_usd - account.spent - account.unconfirmed

    def _free(self, budget: Budget) -> int:
        return self._left(budget) - self._held.get(budget.holder, 0)

    def _status(self, budget: Budget) -> str:
        left = self._left(budget)
        return "exceeded" if left <= 0 else "warning" if left < budget.nano_usd * (1 - WARN_AT_SHARE) else "active"

    def _hold(self, holders: tuple[str, ...], need: Need, tokens: int) -> Hold:
        self._slots_made += not self._free_slots
        hold = Hold(
            self._free_slots.pop() if self._free_slots else self._slots_made, holders, need.cost(tokens), tokens
        )
        for holder in holders:
            self._held[holder] = self._held.get(holder, 0) + hold.nano_usd
        return hold

    def _release(self, hold: Hold | None) -> None:
        if hold is not None:
            for holder in hold.holders:
                if rest := self._held.pop(holder, 0) - hold.nano_usd:
                    self._held[holder] = rest
            self._logged_slots.discard(hold.slot)
            self._free_slots.append(hold.slot)
            self._settled.unpark_all()

    async def _loaded(self, budgets: Callable[[], list[Budget]]) -> list[Budget]:
        """The budgets as they are now, each with its account read. They stay so until the caller awaits."""
        while True:
            current = budgets()
            if (stale := next((each for each in current if not self._is_loaded(each)), None)) is None:
                return current
            if stale.name == "request":
                self._accounts[stale.holder] = {stale.name: _Account(stale.since_ms, 0, 0)}
                continue
            async with self._loading:
                if not self._is_loaded(stale):
                    sums = await self.sums(stale.holder, 0 if stale.before else stale.since_ms)
                    spent, unconfirmed = map(sub, sums, stale.before or (0, 0))
                    account = _Account(
                        stale.since_ms, self._log.position, self._log.rebuilds, stale.before, spent, unconfirmed
                    )
                    self._accounts.setdefault(stale.holder, {})[stale.name] = account

    def _is_loaded(self, budget: Budget) -> bool:
        account = self._accounts.get(budget.holder, {}).get(budget.name)
        if account is None or budget.name == "request":
            return account is not None
        return (account.since_ms, account.before, account.rebuilds) == (
            budget.since_ms,
            budget.before,
            self._log.rebuilds,
        )
