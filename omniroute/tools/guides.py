"""Tools for the Agent Skills catalog."""

from omniroute.extensions.guides import catalog
from omniroute.tools.declaration import Result, tool


@tool("read:catalog", audit_level="none", phase=2)
async def omniroute_agent_skills_list(*, category: catalog.Category | None = None, area: str | None = None) -> Result:
    """List the guides to using OmniRoute."""
    return catalog.listing(category, area)


@tool("read:catalog", audit_level="none", phase=2, verbatim=True)
async def omniroute_agent_skills_get(*, id: str) -> Result:
    """Read a guide's SKILL.md."""
    return catalog.guide(id)


@tool("read:catalog", audit_level="none", phase=2)
async def omniroute_agent_skills_coverage() -> Result:
    """Count the guides by category."""
    return catalog.coverage()


TOOLS = (omniroute_agent_skills_list, omniroute_agent_skills_get, omniroute_agent_skills_coverage)
