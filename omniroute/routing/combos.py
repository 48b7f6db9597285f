"""The actor that owns the combos, and the rules that a combo must meet."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import msgspec
from attrs import evolve
from msgspec import Meta, Struct

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import Clock, new_id
from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.base.keeper import Draft, Keeper
from omniroute.compression.settings import CompressionSettings
from omniroute.providers.registry import RESERVED_NAMES, Providers, split_target
from omniroute.providers.roster import Roster
from omniroute.providers.specs import name_in_node_id
from omniroute.routing.book import BOOK, NESTED, Combo, ComboBook, ComboRemoved, ComboSaved, Step
from omniroute.routing.options import ALIASES, ENSEMBLES, Config
from omniroute.routing.strategies import Strategy
from omniroute.wire.prompt import given

MAX_COMBOS = 1000
MAX_STEPS = 1000
MAX_DEPTH = 3
MAX_VOICES = 16
_NAME = re.compile(r"[a-zA-Z0-9_/.\-\[\] ]{1,100}")
_Short = Annotated[str, Meta(max_length=200)]


class StepSpec(Struct, rename="camel"):
    model: str | None = None
    combo_name: str | None = None
    provider: str | None = None
    provider_id: str | None = None
    connection_id: _Short | None = None
    allowed_connection_ids: Annotated[list[_Short], Meta(max_length=100)] | None = None
    weight: Annotated[float, Meta(ge=0, le=100)] = 0
    label: _Short | None = None


class ComboSpec(Struct, rename={"is_active": "isActive"}):
    """What is left out stays as it was. A member in text is `provider[:key]/model`, `combo/NAME` or a combo's name."""

    name: str | None = None
    models: list[str | StepSpec] | None = None
    strategy: str | None = None
    description: Annotated[str, Meta(max_length=2000)] | None = None
    config: dict[str, Any] | None = None
    """Merged into the old one, where `null` removes an entry."""
    is_active: bool | None = None
    system_message: str | None = None

    def unused(self) -> list[str]:
        known = {field.encode_name for field in msgspec.structs.fields(Config)}
        return [name[:60] for name in self.config or () if name not in known][:20]


class Combos(Keeper[ComboBook]):
    def __init__(self, log: EventLog, clock: Clock, providers: Providers, compression: CompressionSettings) -> None:
        super().__init__(log, BOOK, sync=True)
        self._clock = clock
        self._providers = providers
        self._compression = compression

    async def create(self, spec: ComboSpec, caller: Caller) -> Combo:
        if spec.name is None or spec.models is None:
            raise invalid("name" if spec.name is None else "models", "is required")

        return await self.save(lambda book: self.changed(self.blank(book), spec, book), caller)

    def blank(self, book: ComboBook) -> Combo:
        if len(book.by_name) >= MAX_COMBOS:
            raise invalid(None, f"There are {MAX_COMBOS} combos already, which is the limit.")
        return Combo(new_id("combo", self._clock()), "", "priority", (), created_ms=self._clock())

    async def edit(self, id_or_name: str, spec: ComboSpec, caller: Caller) -> Combo:
        if spec == ComboSpec():
            raise invalid(None, "Nothing to change was given.")
        return await self.save(lambda book: self.changed(book.require(id_or_name), spec, book), caller)

    async def remove(self, id_or_name: str, caller: Caller) -> None:
        def decide(book: ComboBook) -> list[object]:
            name = (doomed := book.require(id_or_name)).name
            if users := [combo.name for combo in book.by_name.values() if name in combo.nested()]:
                raise Refusal(409, "in_use", f"{quoted(name)} is a member of {quoted(users[0])}. Edit that first.")
            return [ComboRemoved(name, caller.id, doomed.id)]

        await self.change(decide)

    def changed(self, old: Combo, spec: ComboSpec, book: ComboBook, draft: Draft | None = None) -> Combo:
        """What a change would make of a combo, among the providers and pipelines of `draft`. Nothing is saved."""
        roster = draft.state(self._providers) if draft else self._providers.state
        compression = draft.state(self._compression) if draft else self._compression.state
        if spec.system_message:
            raise invalid("system_message", "is not supported, since no prompt may enter the log")
        changes = given(description=spec.description, active=spec.is_active)
        if spec.name is not None and (spec.name.strip() != old.name or not old.name):
            changes["name"] = _free_name(spec.name.strip(), book, roster)
        if spec.strategy is not None:
            changes["strategy"] = jsonio.convert(ALIASES.get(spec.strategy, spec.strategy), Strategy, at="strategy")
        if spec.models is not None:
            if not 1 <= len(spec.models) <= MAX_STEPS:
                raise invalid("models", f"needs 1 to {MAX_STEPS} members")
            changes["steps"] = tuple(_step(each, book, f"models[{index}]") for index, each in enumerate(spec.models))
        if spec.config is not None:
            changes["config"] = jsonio.convert(
                _merged(msgspec.to_builtins(old.config), spec.config), Config, at="config"
            )
        new = evolve(old, **changes)
        mode = new.config.compression_mode
        if mode and mode != old.config.compression_mode and not compression.knows(mode):
            raise invalid("config.compressionMode", "names neither a compression mode nor a compression combo")
        if new.config.judge_model:
            judge_of(new)
        if new.strategy in ENSEMBLES and len(new.steps) > MAX_VOICES:
            raise invalid("models", f"{new.strategy} calls every member, so it takes {MAX_VOICES} at most")
        return new

    async def save(self, build: Callable[[ComboBook], Combo], caller: Caller) -> Combo:
        built: list[Combo] = []

        def decide(book: ComboBook) -> list[object]:
            built.append(combo := evolve(build(book), updated_ms=self._clock()))
            check_reach(caller, combo, book.by_name.get(combo.name))
            old_name = next((each.name for each in book.by_name.values() if each.id == combo.id), combo.name)
            parents = [each for each in book.by_name.values() if old_name != combo.name and old_name in each.nested()]
            saved = [combo, *(following(parent, old_name, combo.name) for parent in parents)]
            for each in saved:
                book = book.having(each)
            if any(combo.nested()):
                check_nesting(book.by_name)
            return [ComboSaved(each, caller.id) for each in saved]

        await self.change(decide)
        return built[0]


def _free_name(name: str, book: ComboBook, roster: Roster) -> str:
    if not _NAME.fullmatch(name):
        raise invalid("name", "must be 1 to 100 ASCII letters, digits, spaces or any of _ / . - [ ]")
    prefix, slash, _ = name.partition("/")
    if prefix in RESERVED_NAMES or (slash and roster.get(prefix)):
        raise invalid("name", f"{quoted(name)} already means a model. Give the combo a name of its own")
    if name in book.by_name:
        raise Refusal(400, "name_taken", f"A combo named {quoted(name)} exists already.", field="name")
    return name


def judge_of(combo: Combo) -> Step:
    if combo.config.judge_model is None:
        return combo.steps[0]
    if (judge := Step(*split_target(combo.config.judge_model, field="config.judgeModel"))).provider in RESERVED_NAMES:
        raise invalid("config.judgeModel", "must be PROVIDER/MODEL")
    return judge


def _step(member: str | StepSpec, book: ComboBook, field: str) -> Step:
    spec = StepSpec(member) if isinstance(member, str) else member
    name, provider = (spec.model or "").strip(), spec.provider_id or spec.provider
    if spec.combo_name or (name in book.by_name and not provider):
        return Step(NESTED, spec.combo_name or name, spec.weight, label=spec.label)
    if provider:
        provider = name_in_node_id(provider)
        name = f"{provider}/{name.removeprefix(f'{provider}/')}"
    ids = [spec.connection_id] if spec.connection_id else spec.allowed_connection_ids or []
    if on_one_key := re.fullmatch(r"(([^/:]+):[a-z0-9_.-]{1,64})(/.*)", name):
        ids, name = [on_one_key[1]], on_one_key[2] + on_one_key[3]
    provider, model = split_target(name, field=field)
    if provider == "auto" or not all(each.startswith(f"{provider}:") for each in ids):
        raise invalid(
            field, "an auto model cannot be a member" if provider == "auto" else f"a key's id begins {provider}:"
        )
    return Step(provider, model, spec.weight, tuple(each.partition(":")[2] for each in ids), spec.label)


def _merged(old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    new = dict(old)
    for name, value in changes.items():
        is_group = name in ("auto", "fusionTuning") and isinstance(value, dict)
        new[name] = (_merged(old.get(name, {}), value) or None) if is_group else value
    return given(**new)


def following(parent: Combo, old_name: str, name: str) -> Combo:
    steps = (evolve(step, model=name) if step.target == f"{NESTED}/{old_name}" else step for step in parent.steps)
    return evolve(parent, steps=tuple(steps))


def check_reach(caller: Caller, combo: Combo, old: Combo | None) -> None:
    """A limited key must not put a model into a combo, and then reach it through that combo."""
    if (reach := caller.reach) is None:
        return
    for target in _targets(combo) - (_targets(old) if old else set()):
        provider, _, model = target.partition("/")
        if not (reach.has_combo(model) if provider == NESTED else reach.has_model(provider, model)):
            raise Refusal(403, "model_not_allowed", f"This key may not use {target}.")


def _targets(combo: Combo) -> set[str]:
    return {judge_of(combo).target, *(step.target for step in combo.steps)}


def check_nesting(combos: Mapping[str, Combo], starts: Iterable[str] = ()) -> None:
    depths: dict[str, int] = {}

    def depth(name: str, path: tuple[str, ...]) -> int:
        if name in path:
            raise Refusal(400, "cycle", f"Combos may not form a cycle: {' → '.join((*path, name))}.", field="models")
        if name not in combos:
            raise invalid("models", f"no combo is named {quoted(name)}")
        if name not in depths:
            depths[name] = 1 + max((depth(inner, (*path, name)) for inner in combos[name].nested()), default=0)
        return depths[name]

    if max(depth(name, ()) for name in starts or combos) > MAX_DEPTH:
        raise Refusal(400, "cycle", f"Combos may be nested {MAX_DEPTH} deep at most.", field="models")
