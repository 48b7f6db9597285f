"""The actor that owns the settings of compression and its named pipelines, and picks a request's recipe."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from attrs import evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso, new_id
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.keeper import Keeper
from omniroute.compression.options import DEFAULT_PIPELINE, MODES, Pipeline, Values
from omniroute.compression.recipe import Recipe, mode_of
from omniroute.compression.rtk.custom import CustomFilter
from omniroute.compression.rtk.engine import built_in
from omniroute.compression.rtk.filter_files import FILE_NAMES, load_filters

logger = logging.getLogger(__name__)
MAX_PIPELINES = 100
_ENGINES = {"caveman": "standard"}


@event("compression", "configured")
@frozen
class Configured:
    """It is the state too."""

    values: Values
    pipelines: tuple[Pipeline, ...]
    by: str

    def pipeline(self, id_or_name: str | None) -> Pipeline | None:
        return next(
            (each for each in self.pipelines if (id_or_name or "").lower() in (each.id, each.name.lower())), None
        )

    def require(self, id_or_name: str) -> Pipeline:
        if (found := self.pipeline(id_or_name)) is None:
            raise not_found(f"No compression combo has the id or name {quoted(id_or_name)}.")
        return found

    def knows(self, name: str) -> bool:
        """Whether it names a mode or a pipeline."""
        return name in MODES or self.pipeline(name) is not None

    def with_values(self, values: Values, filters: tuple[CustomFilter, ...]) -> "Configured":
        if values.compression_combo_id and not self.pipeline(values.compression_combo_id):
            raise invalid("compressionComboId", "names no compression combo")
        known = {*built_in(), *(each.id for each in filters)}
        if unknown := _named_filters(values) - _named_filters(self.values) - known:
            raise invalid("rtkConfig", f"no filter is named {quoted(min(unknown))}")
        return evolve(self, values=values)

    def with_pipeline(self, old: Pipeline | None, new: Pipeline) -> "Configured":
        others = [each for each in self.pipelines if each is not old]
        if new.name.lower() in (*MODES, *_ENGINES, "default") or self.pipeline(new.name) not in (None, old):
            raise Refusal(400, "name_taken", f"{quoted(new.name)} already names a mode or a combo.", field="name")
        if len(others) >= MAX_PIPELINES:
            raise invalid(None, f"There are {MAX_PIPELINES} compression combos already, which is the limit.")
        if old and old.is_default and not new.is_default:
            raise invalid("isDefault", "make another combo the default instead")
        others = [msgspec.structs.replace(each, is_default=each.is_default and not new.is_default) for each in others]
        ordered = sorted([*others, new], key=lambda each: (not each.is_default, each.name.lower()))
        values = msgspec.structs.replace(self.values, stacked_pipeline=new.pipeline) if new.is_default else self.values
        return evolve(self, values=values, pipelines=tuple(ordered))

    def without_pipeline(self, id_or_name: str) -> "Configured":
        doomed = self.require(id_or_name)
        if doomed.is_default or doomed is self.pipeline(self.values.compression_combo_id):
            raise Refusal(409, "in_use", f"{quoted(doomed.name)} is the default, or compressionComboId names it.")
        return evolve(self, pipelines=tuple(each for each in self.pipelines if each is not doomed))


EVENTS = (Configured,)


@frozen
class Choice:
    recipe: Recipe
    source: str
    after_tokens: int = 0
    """Only what lies beyond so many tokens of history is compressed, so that what was sent before stays as it was."""


class CompressionSettings(Keeper[Configured]):
    def __init__(self, log: EventLog, clock: Clock, filter_folder: Path) -> None:
        super().__init__(
            log, Fold("compression", Configured(Values(), (DEFAULT_PIPELINE,), ""), lambda _, new: new), sync=True
        )
        self.filter_problems: list[str] = []
        self._clock = clock
        self._folder = filter_folder
        self._filters: tuple[CustomFilter, ...] = ()
        self._recipes: dict[str, Recipe] = {}
        self._stamp: object = None

    def choose(self, asked: str, combo_names: tuple[str, ...], combo_mode: str | None) -> Choice | None:
        """The strongest choice that names something. `asked` is the request's header."""
        values = self.state.values
        if not values.enabled:
            return None
        self.refresh()
        asked = asked.strip().removeprefix("engine:")
        override = combo_mode or next(filter(None, map(values.combo_overrides.get, combo_names)), None)
        default = self._recipe(values.compression_combo_id) or self._recipe(values.default_mode)
        for source, recipe in (
            ("request-header", default if asked == "default" else self._recipe(_ENGINES.get(asked, asked))),
            ("combo", self._recipe(override)),
            ("default", default if default and default.steps else None),
        ):
            if recipe:
                return Choice(recipe, source)
        if values.auto_trigger_tokens and (recipe := self._recipe(values.auto_trigger_mode)):
            return Choice(recipe, "auto-trigger", values.auto_trigger_tokens)
        return Choice(default, "default") if default else None

    def refresh(self) -> tuple[CustomFilter, ...]:
        """Follows the settings, and the filter files."""
        stamp: list[object] = [self.position]
        for name in FILE_NAMES:
            with suppress(OSError):
                found = (self._folder / name).stat()
                stamp.append((name, found.st_mtime_ns, found.st_size))
        if stamp != self._stamp:
            self._stamp, self._recipes = stamp, {}
            self._filters, self.filter_problems = load_filters([self._folder])
            for problem in self.filter_problems:
                logger.warning("%s", problem)
        return self._filters

    async def update(self, changes: Mapping[str, Any], caller: Caller) -> Values:
        """A group is merged into the old one. Unknown names are dropped."""

        def decide(state: Configured) -> list[object]:
            old = msgspec.to_builtins(state.values)
            groups = {name: old[name] | own for name, own in changes.items() if _is_group(name, own, old)}
            new = state.with_values(jsonio.convert({**old, **changes, **groups}, Values), self.refresh())
            return [] if new == state else [evolve(new, by=caller.id)]

        return (await self.change(decide)).values

    async def save_pipeline(self, id_or_name: str | None, fields: Mapping[str, Any], caller: Caller) -> Pipeline:
        saved = list[Pipeline]()

        def decide(state: Configured) -> list[object]:
            old = state.require(id_or_name) if id_or_name else None
            saved.append(new := self.stamped(old, {**(msgspec.to_builtins(old) or {}), **fields}))
            return [evolve(state.with_pipeline(old, new), by=caller.id)]

        await self.change(decide)
        return saved[0]

    async def remove_pipeline(self, id_or_name: str, caller: Caller) -> None:
        await self.change(lambda state: [evolve(state.without_pipeline(id_or_name), by=caller.id)])

    def stamped(self, old: Pipeline | None, fields: Mapping[str, Any], id: str | None = None) -> Pipeline:
        """The pipeline that takes the place of `old`. Nothing is saved."""
        now = iso(self._clock())
        own = {
            "id": old.id if old else id or new_id("pipeline", self._clock()),
            "createdAt": old.created_at if old else now,
        }
        return jsonio.convert({**fields, **own, "updatedAt": now}, Pipeline)

    def _recipe(self, name: str | None) -> Recipe | None:
        """By a mode's name, or a pipeline's. It is the same object for as long as it means the same."""
        values, named = self.state.values, self.state.pipeline(name)
        if (key := named.id if named else name) and key not in self._recipes:
            if named:
                terse = named.output_mode_intensity if named.output_mode else None
                self._recipes[key] = Recipe(
                    mode_of(named.pipeline), named.pipeline, values, self._filters, named.id, terse
                )
            elif name in MODES:
                self._recipes[key] = Recipe.of_mode(name, values, self._filters)
        return self._recipes.get(key or "")


def _named_filters(values: Values) -> set[str]:
    return {*values.rtk_config.enabled_filters, *values.rtk_config.disabled_filters}


def _is_group(name: str, value: object, old: Mapping[str, Any]) -> bool:
    return isinstance(value, dict) and isinstance(old.get(name), dict) and name != "comboOverrides"


def describe(values: Values) -> dict[str, Any]:
    used = {step.engine for step in Recipe.of_mode(values.default_mode, values).steps if values.enabled}
    levels = {"rtk": values.rtk_config.intensity, "caveman": values.caveman_config.intensity}
    engines = {name: {"enabled": name in used, "level": level} for name, level in levels.items()}
    return {**msgspec.to_builtins(values), "engines": engines}
