"""Combos: named lists of targets, as a state and its events."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, assert_never

import msgspec
from attrs import Factory, frozen

from eventlog import Fold, event
from omniroute.base.clock import iso
from omniroute.base.errors import not_found, quoted
from omniroute.base.keeper import without
from omniroute.providers.roster import Roster
from omniroute.routing.options import Config
from omniroute.routing.strategies import Strategy

NESTED = "combo"
"""The provider of a step that names another combo."""


@frozen
class Step:
    provider: str
    model: str
    weight: float = 0
    keys: tuple[str, ...] = ()
    """The provider's keys that it is limited to."""
    label: str | None = None

    @property
    def target(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Combo:
    id: str
    name: str
    strategy: Strategy
    steps: tuple[Step, ...]
    config: Config = Config()
    description: str | None = None
    active: bool = True
    created_ms: int = 0
    updated_ms: int = 0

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

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.by_name)}

    def active(self) -> list[Combo]:
        return [combo for combo in self.by_name.values() if combo.active]

    def having(self, combo: Combo) -> "ComboBook":
        """A renamed combo keeps its place."""
        by_id = {each.id: each for each in (*self.by_name.values(), combo)}
        return ComboBook({each.name: each for each in by_id.values()})


@event("combos", "saved", topic="combo.id")
@frozen
class ComboSaved:
    combo: Combo
    by: str


@event("combos", "removed", topic="id")
@frozen
class ComboRemoved:
    name: str
    by: str
    id: str | None = None


EVENTS = (ComboSaved, ComboRemoved)


def _fold(book: ComboBook, happened: ComboSaved | ComboRemoved) -> ComboBook:
    match happened:
        case ComboSaved(combo):
            return book.having(combo)
        case ComboRemoved(name):
            return ComboBook(without(book.by_name, name))
        case _:
            assert_never(happened)


BOOK = Fold("combos", ComboBook(), _fold)


def describe_combo(combo: Combo, book: ComboBook, roster: Roster) -> dict[str, Any]:
    record = {
        "id": combo.id,
        "name": combo.name,
        "strategy": combo.strategy,
        "models": [
            {"id": f"{combo.id}-{number}", **_describe_step(step)} for number, step in enumerate(combo.steps, 1)
        ],
        "config": msgspec.to_builtins(combo.config),
        "isActive": combo.active,
        "isHidden": False,
        "sortOrder": book.places.get(combo.name, 0),
        "version": 2,
        "createdAt": iso(combo.created_ms),
        "updatedAt": iso(combo.updated_ms),
    }
    if combo.description is not None:
        record["description"] = combo.description
    if unknown := missing_in(combo, roster):
        record["warning"] = f"Not set up, and skipped until then: {', '.join(unknown)}. See `omniroute providers add`."
    return record


def missing_in(combo: Combo, roster: Roster) -> list[str]:
    judges = [Step(*combo.config.judge_model.strip().partition("/")[::2])] if combo.config.judge_model else []
    return sorted({name for step in (*combo.steps, *judges) for name in missing_for(step, roster)})


def missing_for(step: Step, roster: Roster) -> list[str]:
    """The provider or keys that a step names in vain."""
    if (provider := roster.get(step.provider)) is None:
        return [] if step.provider == NESTED else [step.provider]
    return [f"{step.provider}:{name}" for name in step.keys if not provider.key(name)]


def _describe_step(step: Step) -> dict[str, Any]:
    shared = {"weight": step.weight, **({"label": step.label} if step.label else {})}
    if step.provider == NESTED:
        return {"kind": "combo-ref", "comboName": step.model, **shared}
    ids = [f"{step.provider}:{name}" for name in step.keys]
    limited = {"allowedConnectionIds": ids} if len(ids) > 1 else {"connectionId": ids[0]} if ids else {}
    return {"kind": "model", "model": step.target, "providerId": step.provider, **limited, **shared}
