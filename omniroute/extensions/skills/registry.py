"""Each key's skills, and which of them are enabled."""

from collections.abc import Mapping
from typing import Any

import trio
from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import OWNER, Caller
from omniroute.access.keys import Keys
from omniroute.base.clock import Clock, iso_or_none, new_id
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.keeper import Keeper, without
from omniroute.extensions.shelf import Shelf, rank, take_in
from omniroute.extensions.skills import builtins
from omniroute.extensions.skills.definition import FILE, Definition, within

MAX_SKILLS_PER_KEY = 200


@frozen
class Skill:
    id: str
    definition: Definition
    sha256: str | None = None
    """Of a command's folder."""
    created_ms: int | None = None
    enabled: bool = False

    @property
    def label(self) -> str:
        return f"{self.definition.name}@{self.definition.version}"

    @property
    def shelf_name(self) -> str:
        return f"{self.label}-{self.id[-8:]}"


_BUILT_IN = {f"builtin_{each.name}": Skill(f"builtin_{each.name}", each) for each in builtins.DEFINITIONS}


@frozen
class Book:
    added: Mapping[str, Mapping[str, Skill]] = Factory(dict)
    """By key, then by id."""
    switches: Mapping[str, Mapping[str, bool]] = Factory(dict)

    def of(self, key_id: str) -> dict[str, Skill]:
        switches, skills = self.switches.get(key_id, {}), {**_BUILT_IN, **self.added.get(key_id, {})}
        return {id: evolve(skill, enabled=switches.get(id, skill.enabled)) for id, skill in skills.items()}


@event("skills", "added")
@frozen
class SkillAdded:
    key_id: str
    skill: Skill
    by: str


@event("skills", "removed")
@frozen
class SkillRemoved:
    key_id: str
    skill_id: str
    by: str


@event("skills", "switched")
@frozen
class SkillSwitched:
    key_id: str
    skill_id: str
    enabled: bool
    by: str


EVENTS = (SkillAdded, SkillRemoved, SkillSwitched)


def _fold(book: Book, happened: SkillAdded | SkillRemoved | SkillSwitched) -> Book:
    added, switches = book.added.get(happened.key_id, {}), book.switches.get(happened.key_id, {})
    match happened:
        case SkillAdded(_, skill):
            added = {**added, skill.id: skill}
        case SkillRemoved(_, id):
            added, switches = without(added, id), without(switches, id)
        case SkillSwitched(_, id, enabled):
            switches = {**switches, id: enabled}
    return Book({**book.added, happened.key_id: added}, {**book.switches, happened.key_id: switches})


class Skills(Keeper[Book]):
    def __init__(self, log: EventLog, keys: Keys, shelf: Shelf, clock: Clock) -> None:
        super().__init__(log, Fold("skills", Book(), _fold), sync=True)
        self._keys, self._shelf, self._clock = keys, shelf, clock

    def holder(self, caller: Caller, named: str | None) -> str:
        """Only the owner may name another key. The id of one that was removed still leads to its skills."""
        if named and caller.is_owner and named != OWNER.id:
            return named if named in self.state.added else self._keys.state.require(named).caller.id
        return caller.id

    def describe(self, skill: Skill) -> dict[str, Any]:
        return {
            "id": skill.id,
            "name": skill.definition.name,
            "version": skill.definition.version,
            "description": skill.definition.description,
            "enabled": skill.enabled,
            "approved": self._is_approved(skill),
            "sha256": skill.sha256,
            "createdAt": iso_or_none(skill.created_ms),
            "inputSchema": skill.definition.input_schema,
        }

    async def add(self, key_id: str, path: str, caller: Caller) -> Skill:
        if not caller.is_owner:
            raise Refusal(403, "AUTH_SCOPE", "Only the owner may add a skill that runs a command.")
        definition, bundle, sha256 = await take_in(path, FILE, Definition)
        await trio.to_thread.run_sync(definition.check, bundle)
        if same := next((each for each in self.state.of(key_id).values() if each.sha256 == sha256), None):
            await self._shelf.put(same.shelf_name, sha256, bundle)  # Mends a copy that was changed.
            return same
        skill = Skill(new_id("skill", self._clock()), definition, sha256, self._clock(), enabled=True)

        def decide(book: Book) -> list[SkillAdded]:
            others = book.of(key_id).values()
            if f"builtin_{definition.name}" in _BUILT_IN:
                raise invalid(FILE, f"name: {definition.name} is a built-in skill")
            if any(each.label == skill.label for each in others):
                raise Refusal(409, "conflict", f"{skill.label} exists. Raise the version, or remove it first.")
            if len(others) >= MAX_SKILLS_PER_KEY:
                raise invalid(None, f"The key has {MAX_SKILLS_PER_KEY} skills already, which is the limit.")
            return [SkillAdded(key_id, skill, caller.id)]

        with trio.CancelScope(shield=True):
            await self._shelf.put(skill.shelf_name, sha256, bundle)
            try:
                await self._shelf.submit(skill.shelf_name, sha256, caller.id)
                await self.change(decide)
            except Exception:
                await self._shelf.remove(skill.shelf_name, sha256, caller.id)
                raise
        return skill

    async def remove(self, key_id: str, wanted: str, caller: Caller) -> Skill:
        if len(found := self._named(key_id, wanted)) > 1:
            raise Refusal(409, "ambiguous", f"Name one of {', '.join(each.label for each in found)}.")
        if (skill := found[0]).sha256 is None:
            raise invalid(None, f"{skill.definition.name} is built in. It can only be disabled.")
        with trio.CancelScope(shield=True):
            await self.change(lambda _: [SkillRemoved(key_id, skill.id, caller.id)])
            await self._shelf.remove(skill.shelf_name, skill.sha256, caller.id)
        return skill

    async def switch(self, key_id: str, wanted: str, enabled: bool, caller: Caller) -> Skill:
        """A name with no version means every version."""
        changed = [each for each in self._named(key_id, wanted) if each.enabled != enabled]
        await self.change(lambda _: [SkillSwitched(key_id, each.id, enabled, caller.id) for each in changed])
        return self.require(key_id, wanted)

    def require(self, key_id: str, wanted: str) -> Skill:
        """Of several versions, the highest that can run."""
        return max(
            self._named(key_id, wanted), key=lambda it: (it.enabled, self._is_approved(it), rank(it.definition.version))
        )

    def _named(self, key_id: str, wanted: str) -> list[Skill]:
        """By id, or by name with any version range."""
        skills, (name, has_range, versions) = self.state.of(key_id), wanted.partition("@")
        named = [each for each in skills.values() if each.definition.name == name or each.id == wanted]
        if fitting := [each for each in named if not has_range or within(each.definition.version, versions)]:
            return fitting
        raise not_found(f"No skill is {quoted(wanted)}. There are {', '.join(each.label for each in skills.values())}.")

    def _is_approved(self, skill: Skill) -> bool:
        return not skill.sha256 or self._shelf.is_approved(skill.shelf_name, skill.sha256)
