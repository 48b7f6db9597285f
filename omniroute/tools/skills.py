"""Tools for skills, and the tool that each enabled skill becomes."""

from typing import Annotated, Any

from attrs import evolve
from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal
from omniroute.extensions.skills.executor import SkillExecutor
from omniroute.extensions.skills.registry import Skill, Skills
from omniroute.tools.declaration import Result, SoftFailure, Tool, tool

SKILL_PREFIX = "skill_"


@tool("read:skills")
async def omniroute_skills_list(
    skills: Skills, caller: Caller, *, name: str = "", enabled: bool | None = None, api_key_id: str | None = None
) -> Result:
    """List your executable skills, with their input schemas."""
    own = skills.state.of(skills.holder(caller, api_key_id)).values()
    found = [skills.describe(each) for each in own if name in each.definition.name and enabled in (None, each.enabled)]
    return {"skills": found, "count": len(found)}


@tool("write:skills", effect="changes")
async def omniroute_skills_enable(
    skills: Skills, caller: Caller, *, skill_id: str, enabled: bool, api_key_id: str | None = None
) -> Result:
    """Switch a skill on or off, by id or name."""
    skill = await skills.switch(skills.holder(caller, api_key_id), skill_id, enabled, caller)
    return {"success": True, "skillId": skill.id, "enabled": enabled}


@tool("execute:skills", effect="any", verbatim=True)
async def omniroute_skills_execute(
    skills: Skills,
    executor: SkillExecutor,
    caller: Caller,
    *,
    skill_name: str,
    input: dict[str, Any],
    session_id: str | None = None,
    api_key_id: str | None = None,
) -> Result:
    """Run an enabled skill, as name or name@version."""
    ran = await executor.execute(skills.holder(caller, api_key_id), skill_name, input, caller)
    return ran if ran["status"] == "success" else SoftFailure(f"skill_{ran['status']}", **ran)


@tool("read:skills")
async def omniroute_skills_executions(
    skills: Skills,
    executor: SkillExecutor,
    caller: Caller,
    *,
    limit: Annotated[int, Meta(ge=1, le=100)] = 50,
    api_key_id: str | None = None,
) -> Result:
    """List past skill runs, newest first."""
    everyone = caller.is_owner and not api_key_id
    found = await executor.history(None if everyone else skills.holder(caller, api_key_id), limit)
    return {"executions": found, "count": len(found)}


def as_tool(skill: Skill) -> Tool:
    async def run(executor: SkillExecutor, caller: Caller, /, **given: Any) -> Result:
        ran = await executor.execute(caller.id, skill.id, given, caller)
        if ran["status"] != "success":
            raise Refusal(502, f"skill_{ran['status']}", ran["error"])
        return dict(ran["output"])

    return evolve(
        omniroute_skills_execute,
        name=SKILL_PREFIX + skill.definition.name,
        description=skill.definition.description,
        run=run,
        needs=(SkillExecutor, Caller),
        arguments=dict,
        input_schema=skill.definition.input_schema,
    )


TOOLS = (omniroute_skills_list, omniroute_skills_enable, omniroute_skills_execute, omniroute_skills_executions)
