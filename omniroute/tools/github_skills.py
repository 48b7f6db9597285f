"""Tools that find, scan and install the agent skills on GitHub."""

from typing import Annotated

import trio
from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.extensions.github.scan import scan
from omniroute.extensions.github.search import search
from omniroute.extensions.github.skills import GitHubSkills, Target
from omniroute.tools.declaration import Result, SoftFailure, tool


@tool("read:skills")
async def omniroute_github_skills_search(
    skills: GitHubSkills,
    *,
    query: Annotated[str, Meta(max_length=150)] = "",
    min_stars: Annotated[int, Meta(ge=0, le=100_000)] = 1,
    max_results: Annotated[int, Meta(ge=1, le=500)] = 50,
    min_score: Annotated[float, Meta(ge=0, le=1)] = 0,
) -> Result:
    """Search GitHub for agent skills."""
    found = await search(skills.api, query, min_stars, max_results, min_score)
    return SoftFailure("source_failed", **found) if "errors" in found and not found["skills"] else found


@tool("read:skills")
async def omniroute_github_skills_scan(*, repo_name: str, content: str) -> Result:
    """Scan a skill's text for risky code and secrets."""
    findings = await trio.to_thread.run_sync(lambda: scan(content.encode(errors="replace")))
    return {"repoName": repo_name, "clean": not findings, "findings": findings}


@tool("read:skills", "write:skills", effect="adds")
async def omniroute_github_skills_install(
    skills: GitHubSkills,
    caller: Caller,
    *,
    repo_name: Annotated[str, Meta(max_length=500)],
    targets: tuple[Target, ...] = ("hermes",),
    description: str = "",
) -> Result:
    """Install the skill at owner/repo[/path] once the owner approves it."""
    done = await skills.install(repo_name, targets, caller)
    return done if done["allOk"] else SoftFailure("not_installed", **done)


TOOLS = (omniroute_github_skills_search, omniroute_github_skills_scan, omniroute_github_skills_install)
