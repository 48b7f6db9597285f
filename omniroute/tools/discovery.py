"""Finding a tool without having the whole list in the prompt."""

from typing import Annotated

from msgspec import Meta

from omniroute.tools.declaration import Result, Tool, tool
from omniroute.tools.schema import type_text
from omniroute.tools.toolbox import Client, Toolbox

MAX_QUERY_WORDS = 50


@tool("read:tools")
async def omniroute_tool_search(
    toolbox: Toolbox,
    client: Client,
    *,
    query: Annotated[str, Meta(min_length=1, max_length=2000)],
    limit: Annotated[int, Meta(ge=1, le=25)] = 8,
) -> Result:
    """Find OmniRoute tools by keywords. Returns each one's signature."""
    words = query.casefold().split()[:MAX_QUERY_WORDS]
    others = [each for each in toolbox.reachable_by(client) if each is not omniroute_tool_search]
    ranked = sorted((-score, each.name, each) for each in others if words and (score := _score(each, words)))
    tools = [
        {"name": each.name, "description": each.description, "scopes": each.scopes, "signature": signature(each)}
        for _, _, each in ranked[:limit]
    ]
    return {"query": query, "count": len(tools), "tools": tools}


def _score(candidate: Tool, words: list[str]) -> int:
    phrase, description = " ".join(words), candidate.description.casefold()
    name = candidate.name if "omniroute" in phrase else candidate.name.removeprefix("omniroute_")
    score = 25 * (phrase.replace(" ", "_") in name) + 20 * (phrase in description)
    return score + sum(6 * (word in name) + 3 * (word in description) for word in words)


def signature(declared: Tool) -> str:
    schema = declared.input_schema
    return f"{declared.name}(args: {type_text(schema)})" if schema["properties"] else f"{declared.name}()"


TOOLS = (omniroute_tool_search,)
