"""Searches for repositories of skills, and ranks them."""

from math import ceil, log10
from typing import Any

from omniroute.base.errors import Refusal
from omniroute.extensions.github.api import PAGE_SIZE, GitHub, Repository

MAX_CHECKED = 20
DESCRIPTION_CHARS = 200


async def search(github: GitHub, query: str, min_stars: int, most: int, min_score: float) -> dict[str, Any]:
    words = query.replace('"', " ").replace("\\", " ").casefold().split()
    found: dict[str, Repository] = {}
    with_file: set[str] = set()
    errors = []
    try:
        for number in range(1, ceil(most / PAGE_SIZE) + 1):
            page = await github.repositories(words, min_stars, number)
            found |= {each.full_name: each for each in page.items}
            if page.incomplete_results:
                errors.append("GitHub ran out of time, so some matches may be missing.")
            if len(page.items) < PAGE_SIZE:
                break
        with_file = await github.with_skill_file(list(found)[:MAX_CHECKED])
    except Refusal as refusal:
        errors.append(refusal.message)
    rows = [_row(each, words, each.full_name in with_file) for each in found.values()]
    skills = sorted((row for row in rows if row["score"] >= min_score), key=lambda row: -row["score"])[:most]
    return {"skills": skills, "total": len(skills)} | ({"errors": errors} if errors else {})


def _row(repository: Repository, words: list[str], has_file: bool) -> dict[str, Any]:
    description, stars = repository.description or "", repository.stargazers_count
    text = " ".join([repository.full_name, description, *repository.topics]).casefold()
    matched = sum(word in text for word in words) / len(words) if words else 1
    spdx_id = repository.license.spdx_id if repository.license else None
    return {
        "fullName": repository.full_name,
        "stars": stars,
        "score": round(0.4 * matched + 0.3 * has_file + 0.3 * min(1, log10(max(stars, 1)) / 4), 2),
        "description": description[:DESCRIPTION_CHARS],
        "topics": repository.topics,
        "htmlUrl": repository.html_url,
        "hasSkillFile": has_file or None,
        "license": None if spdx_id == "NOASSERTION" else spdx_id,
    }
