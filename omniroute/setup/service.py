"""What the routes of the set-up call."""

from collections.abc import Callable, Mapping
from typing import Any

import trio
from attrs import evolve, frozen

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal, not_found
from omniroute.base.keeper import Draft, together
from omniroute.compression.settings import CompressionSettings
from omniroute.context.hub import SourceHub
from omniroute.gateway.guardrails.settings import GuardrailSettings
from omniroute.providers.registry import Providers
from omniroute.routing.book import missing_in
from omniroute.routing.combos import Combos
from omniroute.routing.decision import World
from omniroute.routing.health import Health
from omniroute.routing.plan import Planner
from omniroute.setup.document import Application, Table
from omniroute.setup.history import History, undo_in, why_no_undo
from omniroute.setup.plan import Plan, Subjects
from omniroute.setup.planning import plan_document
from omniroute.setup.sections import SECTIONS, Change, View, changes_between, document_of, is_secret, view_of
from omniroute.setup.tables import at, leaves


@frozen
class Setup:
    _log: EventLog
    _vault: Vault
    _settings: Settings
    _keys: Keys
    _providers: Providers
    _combos: Combos
    _compression: CompressionSettings
    _guardrails: GuardrailSettings
    _hub: SourceHub
    _health: Health
    _clock: Clock

    async def export(self) -> Table:
        states = self._states()
        return await trio.to_thread.run_sync(lambda: document_of(view_of(states)))

    async def apply(self, application: Application, caller: Caller) -> Table:
        """All or nothing."""
        return await self._apply(lambda _: application.document, application, caller)

    async def changes(self, before: int | None, limit: int) -> Table:
        end = self._log.position + 1
        steps, next = await self._history.before(end if before is None else min(max(before, 0), end), limit)
        names, items = {key.caller.id: key.name for key in self._keys.state.by_digest.values()}, self._items()
        changes = [
            {
                "position": step.record.position,
                "at": iso(step.record.at_ms),
                "by": names.get(step.record.event.by, step.record.event.by),
                **step.describe(),
                "whyNoUndo": why_no_undo(step, items),
            }
            for step in steps
        ]
        return {"changes": changes, "next": next}

    async def undo(self, position: int, caller: Caller) -> str:
        steps, _ = await self._history.before(min(position, self._log.position) + 1, 1)
        if not steps or (step := steps[0]).record.position != position:
            raise not_found(f"No change has the position {position}. See `omniroute config history`.")

        def document(view: View) -> Table:
            if why := why_no_undo(step, self._items()):
                raise Refusal(409, "conflict", why)
            undo_in(view, step)
            return document_of(view, combo_ids=True)

        try:
            await self._apply(document, Application({}, prune=True), caller)
        except Refusal as refusal:
            message = f"Change {position} cannot be undone. {refusal.message}"
            raise Refusal(403 if refusal.status == 403 else 409, refusal.code, message) from None
        change = step.describe()
        outcome = {"added": "is removed", "removed": "is back", "changed": "changed back"}[change["action"]]
        return f"Undid change {position}: {change['subject']} {outcome}."

    @property
    def _subjects(self) -> Subjects:
        keepers = (self._settings, self._providers, self._combos, self._keys, self._compression, self._guardrails)
        return Subjects(*keepers, self._hub.sources)

    @property
    def _history(self) -> History:
        return History(self._log, self._subjects.by_stream)

    def _states(self, draft: Draft | None = None) -> dict[str, Any]:
        return {stream: draft.state(it) if draft else it.state for stream, it in self._subjects.by_stream.items()}

    def _items(self) -> dict[str, Mapping[str, Any]]:
        states = self._states()
        return {name: section.items(states[section.stream]) for name, section in SECTIONS.items()}

    async def _apply(self, document: Callable[[View], Table], how: Application, caller: Caller) -> Table:
        subjects, committed = self._subjects, False
        async with subjects.sources.editing, together(list(subjects.by_stream.values())) as draft:
            filters = self._compression.refresh()
            plan = Plan(subjects, draft, self._vault, how.secrets, how.prune, caller, self._clock(), filters)
            pruned = evolve(plan, draft=Draft(draft.states), prune=True)
            try:
                # In a thread, so that requests go on while a large file is read.
                changes, report = await trio.to_thread.run_sync(self._decide, plan, pruned, document)
                await self._check_bridge(draft)
                if not how.dry_run:
                    await draft.commit()
                    committed = True
            finally:
                for write in (*pruned.draft.side, *([] if committed else draft.side)):
                    if write.value is not None:
                        self._vault.forget(write.key)
        if committed:
            with trio.CancelScope(shield=True):
                await self._follow(changes)
        return report

    def _decide(self, plan: Plan, pruned: Plan, document: Callable[[View], Table]) -> tuple[list[Change], Table]:
        before = view_of(self._states())
        plan_document(plan, table := document(view_of(self._states())))
        changes = changes_between(before, after := view_of(self._states(plan.draft)))
        kept, warnings = [], self._warnings(plan.draft, changes)
        if not plan.prune:
            try:
                pruned.draft.states.update(plan.draft.states)
                plan_document(pruned, table)
                kept = changes_between(after, view_of(self._states(pruned.draft)))
            except Refusal as refusal:
                warnings.append(
                    f"The file is only part of a set-up, and so would not do with --prune: {refusal.message}"
                )
        shown = {"changes": [each.describe() for each in changes], "kept": [each.describe() for each in kept]}
        return changes, shown | {"warnings": warnings}

    def _warnings(self, draft: Draft, changes: list[Change]) -> list[str]:
        roster, book = draft.state(self._providers), draft.state(self._combos)
        missing = {name for combo in book.by_name.values() for name in missing_in(combo, roster)}
        added = (each.id.partition("/")[0] for each in changes if each.section == "models" and each.new is not None)
        missing |= {name for name in added if not roster.get(name)}
        return [f"Named by a combo or a model, but not set up: {', '.join(sorted(missing))}."] if missing else []

    async def _check_bridge(self, draft: Draft) -> None:
        model = draft.state(self._guardrails).vision_bridge_model
        if model and model != self._guardrails.state.vision_bridge_model:
            planner = Planner(draft.state(self._combos), draft.state(self._providers))
            with at("guardrails"):
                await self._guardrails.check_bridge(model, World(planner, self._health.state))

    async def _follow(self, changes: list[Change]) -> None:
        for change in changes:
            if change.section == "settings":
                await self._settings.announce()
            elif change.section == "sources":
                self._hub.sources.announce()
                await self._hub.follow(change.id)
            elif change.section == "providers" and _access(change.old) != _access(change.new):
                await self._health.reset(change.id)


def _access(provider: Table | None) -> object:
    """What was known of a provider's health holds for as long as this stays."""
    return {path: leaf for path, leaf in leaves(provider).items() if is_secret(path, leaf) or path == ("baseUrl",)}
