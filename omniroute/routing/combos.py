"""Combos: named lists of targets, and the actor that owns them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, assert_never

from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base.clock import Clock, iso, new_id
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.keeper import Keeper, without
from omniroute.providers.registry import RESERVED_NAMES, Providers, split_target
from omniroute.providers.roster import Roster

MAX_COMBOS = 1000
MAX_STEPS = 1000
MAX_DEPTH = 3
NESTED = "combo"
"""The provider of a step that names another combo."""

Strategy = Literal["priority", "fill-first"]
_NAME = re.compile(r"[a-zA-Z0-9_/.\-\[\] ]{1,100}")


@frozen
class Step:
    provider: str
    model: str

    @property
    def target(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Combo:
    id: str
    name: str
    description: str | None
    strategy: str
    steps: tuple[Step, ...]
    active: bool
    created_ms: int
    updated_ms: int

    def nested(self) -> Iterator[str]:
        return (step.model for step in self.steps if step.provider == NESTED)


@frozen
class ComboBook:
    by_name: Mapping[str, Combo] = Factory(dict)

    def require(self, id_or_name: str) -> Combo:
        by_id = (combo for combo in self.by_name.values() if combo.id == id_or_name)
        if (found := next(by_id, None) or self.by_name.get(id_or_name)) is None:
            raise not_found(f"No combo has the id or name {quoted(id_or_name)}.")
        return found


@event("combos", "saved")
@frozen
class ComboSaved:
    combo: Combo
    by: str


@event("combos", "removed")
@frozen
class ComboRemoved:
    name: str
    by: str


EVENTS = (ComboSaved, ComboRemoved)


def _fold(book: ComboBook, happened: ComboSaved | ComboRemoved) -> ComboBook:
    match happened:
        case ComboSaved(combo):
            return ComboBook({**book.by_name, combo.name: combo})
        case ComboRemoved(name):
            return ComboBook(without(book.by_name, name))
        case _:
            assert_never(happened)


class Combos(Keeper[ComboBook]):
    """A member is written `provider/model`, `combo/NAME` or just a combo's name."""

    def __init__(self, log: EventLog, clock: Clock, providers: Providers) -> None:
        super().__init__(log, Fold("combos", ComboBook(), _fold), sync=True)
        self._clock = clock
        self._providers = providers

    async def create(
        self, name: str, members: Sequence[str], caller: Caller, *, strategy: Strategy, description: str | None
    ) -> Combo:
        name, now_ms = name.strip(), self._clock()
        if not _NAME.fullmatch(name):
            raise invalid("name", "must be 1 to 100 letters, digits, spaces or any of _ / . - [ ]")

        prefix, slash, _ = name.partition("/")
        if prefix in RESERVED_NAMES or (slash and self._providers.state.get(prefix)):
            raise invalid("name", f"{quoted(name)} already means a model. Give the combo a name of its own")

        def build(book: ComboBook) -> Combo:
            if name in book.by_name:
                raise Refusal(400, "name_taken", f"A combo named {quoted(name)} exists already.", field="name")
            if len(book.by_name) >= MAX_COMBOS:
                raise invalid(None, f"There are {MAX_COMBOS} combos already, which is the limit.")
            steps = _steps(book, members)
            return Combo(new_id("combo", now_ms), name, description, strategy, steps, True, now_ms, now_ms)

        return await self._save(build, caller)

    async def edit(
        self,
        id_or_name: str,
        caller: Caller,
        *,
        members: Sequence[str] | None = None,
        strategy: Strategy | None = None,
        description: str | None = None,
        active: bool | None = None,
    ) -> Combo:
        def build(book: ComboBook) -> Combo:
            steps = None if members is None else _steps(book, members)
            given = {"steps": steps, "strategy": strategy, "description": description, "active": active}
            changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
            return evolve(book.require(id_or_name), updated_ms=self._clock(), **changes)

        return await self._save(build, caller)

    async def remove(self, id_or_name: str, caller: Caller) -> None:
        def decide(book: ComboBook) -> list[object]:
            name = book.require(id_or_name).name
            if users := [combo.name for combo in book.by_name.values() if name in combo.nested()]:
                raise Refusal(409, "in_use", f"{quoted(name)} is a member of {quoted(users[0])}. Edit that first.")
            return [ComboRemoved(name, caller.id)]

        await self.change(decide)

    async def _save(self, build: Callable[[ComboBook], Combo], caller: Caller) -> Combo:
        built: list[Combo] = []

        def decide(book: ComboBook) -> list[object]:
            built.append(combo := build(book))
            _check_reach(caller, combo, book.by_name.get(combo.name))
            if any(combo.nested()):
                _check_nesting({**book.by_name, combo.name: combo})
            return [ComboSaved(combo, caller.id)]

        await self.change(decide)
        return built[0]


def _steps(book: ComboBook, members: Sequence[str]) -> tuple[Step, ...]:
    if not 1 <= len(members) <= MAX_STEPS:
        raise invalid("models", f"needs 1 to {MAX_STEPS} members")
    return tuple(
        Step(NESTED, member)
        if member in book.by_name and "/" not in member
        else Step(*split_target(member, field=f"models[{index}]"))
        for index, member in enumerate(members)
    )


def _check_reach(caller: Caller, combo: Combo, old: Combo | None) -> None:
    """A limited key must not put a model into a combo, and then reach it through that combo."""
    for step in set(combo.steps) - set(old.steps if old else ()):
        reach, nested = caller.reach, step.provider == NESTED
        if reach and not (reach.has_combo(step.model) if nested else reach.has_model(step.provider, step.model)):
            raise Refusal(403, "model_not_allowed", f"This key may not use {step.provider}/{step.model}.")


def _check_nesting(combos: Mapping[str, Combo]) -> None:
    depths: dict[str, int] = {}

    def depth(name: str, path: tuple[str, ...]) -> int:
        if name in path:
            raise Refusal(400, "cycle", f"Combos may not form a cycle: {' → '.join((*path, name))}.", field="models")
        if name not in combos:
            raise invalid("models", f"no combo is named {quoted(name)}")
        if name not in depths:
            depths[name] = 1 + max((depth(inner, (*path, name)) for inner in combos[name].nested()), default=0)
        return depths[name]

    if max(depth(name, ()) for name in combos) > MAX_DEPTH:
        raise Refusal(400, "cycle", f"Combos may be nested {MAX_DEPTH} deep at most.", field="models")


def describe_combo(combo: Combo, book: ComboBook, roster: Roster) -> dict[str, Any]:
    record = {
        "id": combo.id,
        "name": combo.name,
        "strategy": combo.strategy,
        "models": [
            {"id": f"{combo.id}-{number}", "weight": 0, **_describe_step(step)}
            for number, step in enumerate(combo.steps, 1)
        ],
        "config": {},
        "isActive": combo.active,
        "isHidden": False,
        "sortOrder": next((order for order, name in enumerate(book.by_name) if name == combo.name), 0),
        "version": 2,
        "createdAt": iso(combo.created_ms),
        "updatedAt": iso(combo.updated_ms),
    }
    if combo.description is not None:
        record["description"] = combo.description
    if unknown := sorted({step.provider for step in combo.steps if not roster.get(step.provider)} - {NESTED}):
        record["warning"] = f"Not set up, and skipped until then: {', '.join(unknown)}. See `omniroute providers add`."
    return record


def _describe_step(step: Step) -> dict[str, str]:
    if step.provider == NESTED:
        return {"kind": "combo-ref", "comboName": step.model}
    return {"kind": "model", "model": f"{step.provider}/{step.model}", "providerId": step.provider}
