"""Reads the guides that ship with the package, on first use."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from omniroute.base.clock import iso, system_clock
from omniroute.base.errors import not_found, quoted

Category = Literal["api", "cli", "config"]
FOLDER = Path(__file__).parent


class Entry(Struct, frozen=True, rename="camel"):
    id: str
    name: str
    description: str
    category: Category
    area: str
    endpoints: tuple[str, ...]
    cli_commands: tuple[str, ...]

    def describe(self) -> dict[str, Any]:
        return {**msgspec.to_builtins(self), "rawUrl": f"/api/agent-skills/{self.id}/raw", "githubUrl": None}


@cache
def _entries() -> Mapping[str, Entry]:
    return {entry.id: entry for entry in msgspec.json.decode((FOLDER / "index.json").read_bytes(), type=list[Entry])}


def _file(id: str) -> Path:
    if id not in _entries():
        raise not_found(f"No guide has the id {quoted(id)}. omniroute_agent_skills_list names them.")
    return FOLDER / id / "SKILL.md"


def listing(category: Category | None = None, area: str | None = None) -> dict[str, Any]:
    found = [
        entry.describe()
        for entry in _entries().values()
        if category in (None, entry.category) and (not area or area == entry.area)
    ]
    return {"skills": found, "count": len(found), "coverage": coverage()}


def coverage() -> dict[str, Any]:
    counts = {category: {"have": 0, "total": 0} for category in get_args(Category)}
    for entry in _entries().values():
        counts[entry.category]["total"] += 1
        counts[entry.category]["have"] += _file(entry.id).is_file()
    return {**counts, "totalSkills": sum(each["have"] for each in counts.values()), "generatedAt": iso(system_clock())}


def text(id: str) -> str:
    try:
        return _file(id).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise not_found(f"The file of the guide {quoted(id)} is missing. Install OmniRoute again.") from None


def guide(id: str) -> dict[str, Any]:
    body, entry = text(id).partition("\n---\n")[2].lstrip(), _entries()[id]
    markdown = {"id": id, "frontmatter": {"name": id, "description": entry.description}, "body": body}
    return entry.describe() | {"markdown": markdown | {"source": "filesystem", "fetchedAt": iso(system_clock())}}
