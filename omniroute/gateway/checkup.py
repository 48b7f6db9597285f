"""Looks for damage, broken references and drifted tables. Each repair is an ordinary event, or a rebuild."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from attrs import evolve, frozen

from eventlog import EventLog
from omniroute.access.callers import OWNER, Caller
from omniroute.access.keys import Keys
from omniroute.base.clock import Clock, iso
from omniroute.context.options import KINDS
from omniroute.providers.presets import preset_named
from omniroute.providers.registry import Providers
from omniroute.routing.book import Combo, ComboBook, Step, missing_for, missing_in
from omniroute.routing.combos import Combos
from omniroute.routing.health import Health
from omniroute.spend.budgets import Budgets


class _Issue(NamedTuple):
    table: str
    description: str
    repair: Callable[[], Awaitable[object]] | None = None


@frozen
class Checkup:
    _log: EventLog
    _combos: Combos
    _providers: Providers
    _keys: Keys
    _health: Health
    _budgets: Budgets
    _clock: Clock

    async def run(self, caller: Caller, *, repair: bool) -> dict[str, Any]:
        rows = [
            _row("events", problem, "integrity_check_failed", 1, False)
            for problem in (await self._log.verify()).problems
        ]
        for table in [] if rows else await self._log.rebuild(dry_run=not repair):  # Damaged events cannot be folded.
            if table.rows_corrected:
                rows.append(
                    _row(
                        table.table,
                        "Rows differ from what the events give.",
                        "stale_snapshot",
                        table.rows_corrected,
                        repair,
                    )
                )
        for issue in list(self._broken_references(caller)):
            if repair and issue.repair:
                await issue.repair()
            rows.append(_row(issue.table, issue.description, "broken_reference", 1, repair and bool(issue.repair)))
        return {
            "isHealthy": all(row["repaired"] for row in rows),
            "issues": rows,
            "repairedCount": sum(row["count"] for row in rows if row["repaired"]),
            "backupCreated": False,
            "autoRepair": repair,
            "checkedAt": iso(self._clock()),
        }

    def _broken_references(self, caller: Caller) -> Iterator[_Issue]:
        roster, book = self._providers.state, self._combos.state
        for combo in book.active():
            if missing := missing_in(combo, roster):
                prune = partial(self._combos.save, partial(self._pruned, combo.id), caller)
                fixable = self._pruned(combo.id, book) != combo
                yield _Issue(
                    "combos",
                    f"{combo.name} names {', '.join(missing)}, which is not set up.",
                    prune if fixable else None,
                )
        marked = {seat.partition(":")[0] for seat in self._health.state.rests} | set(self._health.state.breakers)
        for name in sorted(each for each in marked if not roster.get(each) and each not in KINDS):
            yield _Issue(
                "health", f"{name} has a breaker or rest, but is not set up.", partial(self._health.reset, name)
            )
        keys = {key.caller.id: key for key in self._keys.state.by_digest.values()}
        for caller_id in self._budgets.state.by_caller.keys() - {OWNER.id, *keys}:
            yield _Issue(
                "guards", "A revoked key has a budget guard.", partial(self._budgets.clear_guard, caller_id, caller)
            )
        for key in keys.values() if caller.sees_everyone else ():  # Not repaired: a key with no list left has no limit.
            for name in key.caller.reach.combos if key.caller.reach else ():
                if name not in book.by_name and not name.endswith("*"):
                    yield _Issue("keys", f"The key {key.name} is granted {name}, which is no combo.")

    def _pruned(self, combo_id: str, book: ComboBook) -> Combo:
        """A combo with no member left is switched off, not emptied."""
        combo = book.require(combo_id)
        steps = tuple(filter(None, map(self._mended, combo.steps)))
        return evolve(combo, steps=steps) if steps else evolve(combo, active=False)

    def _mended(self, step: Step) -> Step | None:
        """A vendor whose key may be in the environment at the next start stays."""
        if (provider := self._providers.state.get(step.provider)) is None:
            return (
                step
                if not missing_for(step, self._providers.state) or preset_named(step.provider).key_variable
                else None
            )
        keys = tuple(filter(provider.key, step.keys))
        return evolve(step, keys=keys) if keys or not step.keys else None


def _row(table: str, description: str, kind: str, count: int, repaired: bool) -> dict[str, Any]:
    return {"table": table, "description": description, "count": count, "type": kind, "repaired": repaired}
