"""Runs a skill under its deadline, and records that it ran."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import trio
from attrs import Factory, frozen

from eventlog import Cells, EventLog, Projection, Record, event
from omniroute.access.callers import Caller
from omniroute.access.settings import Settings
from omniroute.base import jsonio
from omniroute.base.clock import Clock, iso, new_id
from omniroute.base.errors import Refusal
from omniroute.base.faults import as_refusal
from omniroute.extensions import runner
from omniroute.extensions.shelf import Shelf
from omniroute.extensions.skills.builtins import OUTWARD, Builtins, Json
from omniroute.extensions.skills.definition import check_value
from omniroute.extensions.skills.registry import Skill, Skills

MAX_OUTPUT_BYTES = 1 << 20
MAX_COMMANDS_AT_ONCE = 8
_OBJECT = msgspec.json.Decoder(Json)


@event("skill_runs", "ran")
@frozen
class SkillRan:
    id: str
    skill_id: str
    label: str
    key_id: str
    began_ms: int
    duration_ms: int
    error_code: str | None


def _row(record: Record[SkillRan]) -> Cells:
    ran = record.event
    return record.position, ran.began_ms, ran.id, ran.skill_id, ran.label, ran.key_id, ran.duration_ms, ran.error_code


EVENTS = (SkillRan,)
_COLUMNS = {"position": int, "at_ms": int, "id": str, "skill_id": str, "label": str, "key_id": str, "duration_ms": int}
PROJECTIONS = (
    Projection("skill_runs", 1, _COLUMNS | {"error_code": str}, ["position"], {SkillRan: _row}, indexes=[["key_id"]]),
)


def _describe(ran: SkillRan) -> Json:
    status = {None: "success", "timeout": "timeout"}.get(ran.error_code, "error")
    timing = {"duration": ran.duration_ms, "createdAt": iso(ran.began_ms)}
    return {
        "id": ran.id,
        "skillId": ran.skill_id,
        "skill": ran.label,
        "status": status,
        "error": ran.error_code,
        **timing,
    }


@frozen
class SkillExecutor:
    _log: EventLog
    _skills: Skills
    _settings: Settings
    _shelf: Shelf
    _builtins: Builtins
    _workspaces: Path
    _environment: Mapping[str, str]
    _clock: Clock
    _slots: trio.CapacityLimiter = Factory(lambda: trio.CapacityLimiter(MAX_COMMANDS_AT_ONCE))

    def offered_to(self, caller: Caller) -> list[Skill]:
        """The highest enabled version of each name."""
        book = self._skills.state
        if not self._settings.state.skills_enabled or caller.id not in book.added:
            return []
        names = dict.fromkeys(each.definition.name for each in book.of(caller.id).values() if each.enabled)
        return [self._skills.require(caller.id, name) for name in names]

    async def execute(self, key_id: str, wanted: str, given: Json, caller: Caller) -> Json:
        """What keeps it from starting is a `Refusal`. A failure within it is a result."""
        skill = self._skills.require(key_id, wanted)
        place = await self._admit(skill, given, caller)
        began_ms, began_at = self._clock(), trio.current_time()
        output, fault = None, Refusal(499, "cancelled", "")
        try:
            output = await self._run(skill, place, given, self._workspaces / key_id, caller)
        except Exception as error:
            fault = as_refusal(error)
        finally:
            took_ms, code = round((trio.current_time() - began_at) * 1000), fault.code if output is None else None
            ran = SkillRan(new_id("run", began_ms), skill.id, skill.label, key_id, began_ms, took_ms, code)
            with trio.CancelScope(shield=True):
                await self._log.append([ran])
        return _describe(ran) | {"output": output, "error": code and fault.message}

    async def history(self, key_id: str | None, limit: int) -> list[Json]:
        where = "WHERE key_id = :key" if key_id else ""
        rows = await self._log.query(
            f"""SELECT id, skill_id, label, key_id, at_ms AS began_ms, duration_ms, error_code
                FROM skill_runs {where} ORDER BY position DESC LIMIT :limit""",
            {"key": key_id, "limit": limit},
        )
        return [_describe(SkillRan(**row)) for row in rows]

    async def _admit(self, skill: Skill, given: Json, caller: Caller) -> runner.Place | None:
        if not self._settings.state.skills_enabled:
            raise Refusal(403, "skills_disabled", "Skills are switched off (skillsEnabled).")
        if not skill.enabled:
            raise Refusal(409, "skill_disabled", f"{skill.label} is disabled. Enable it by its id, {skill.id}.")
        if skill.definition.name in OUTWARD and caller.missing(["execute:search"]):
            raise Refusal(403, "scope_denied:missing_scopes", f"{skill.label} needs the scope execute:search too.")
        await trio.to_thread.run_sync(check_value, given, skill.definition.input_schema, "input")
        return await self._shelf.cleared(skill.shelf_name, skill.sha256, caller.id) if skill.sha256 else None

    async def _run(
        self, skill: Skill, place: runner.Place | None, given: Json, workspace: Path, caller: Caller
    ) -> Json:
        definition = skill.definition
        workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        with trio.move_on_after(definition.timeout_ms / 1000):
            if place is None:
                return await self._builtins.run(definition.name, given, workspace, caller)
            environment = {**self._environment, "OMNIROUTE_WORKSPACE": str(workspace)}
            async with self._slots, runner.running(place, definition.command, environment) as child:
                output = await _converse(child, given)
            await trio.to_thread.run_sync(check_value, output, definition.schema.output, "output")
            return output
        raise Refusal(504, "timeout", f"{skill.label} did not finish within {definition.timeout_ms} ms.")


async def _converse(child: runner.Child, given: Json) -> Json:
    async def feed() -> None:
        await child.send(jsonio.encode(given))
        await child.end_input()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        nursery.start_soon(child.exit_status)
        printed = await child.read(MAX_OUTPUT_BYTES, one_line=False)
        nursery.cancel_scope.cancel()
    if status := await child.exit_status():
        said = await child.last_words() or printed[-runner.LAST_WORDS_BYTES :].decode(errors="replace")
        how = f"with status {status}" if status > 0 else f"on signal {-status}"
        raise Refusal(502, "command_failed", f"It ended {how}. {said}".strip())
    try:
        found: dict[str, Any] = jsonio.decode(_OBJECT, printed)
    except Refusal:
        return {"text": printed.decode(errors="replace")}
    return found
