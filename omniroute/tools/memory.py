"""Tools for what a key remembers."""

from typing import Annotated, Any

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.base.clock import read_time
from omniroute.base.errors import invalid, quoted
from omniroute.context.memory import Memories, MemoryType
from omniroute.tools.declaration import Result, tool

_Text = Annotated[str, Meta(min_length=1)]
MAX_QUERY_CHARS = 4000


def _owner(caller: Caller, named: str | None) -> str:
    """Only the daemon's owner may name another key."""
    return named[:200] if named and caller.is_owner else caller.id


@tool("read:memory", verbatim=True)
async def omniroute_memory_search(
    memories: Memories,
    caller: Caller,
    *,
    query: str = "",
    type: MemoryType | None = None,
    max_tokens: Annotated[int, Meta(ge=1, le=8000)] = 2000,
    limit: Annotated[int, Meta(ge=1, le=100)] = 20,
    api_key_id: str | None = None,
) -> Result:
    """Find your stored memories, best first, within a token budget. With no query, the newest."""
    found = await memories.search(_owner(caller, api_key_id), query[:MAX_QUERY_CHARS], type, max_tokens, limit)
    data = {"memories": [each.describe() for each in found], "count": len(found)}
    return {"success": True, "data": data | {"totalTokens": sum(each.tokens for each in found)}}


@tool("write:memory", effect="changes", verbatim=True)
async def omniroute_memory_add(
    memories: Memories,
    caller: Caller,
    *,
    type: MemoryType,
    key: _Text,
    content: _Text,
    metadata: dict[str, Any] | None = None,
    session_id: str | None = None,
    api_key_id: str | None = None,
) -> Result:
    """Store a memory under a short key. The same key again replaces it."""
    memory = await memories.add(_owner(caller, api_key_id), type, key, content, metadata or {}, session_id)
    return {"success": True, "data": {"memory": memory.describe(), "message": "Stored."}}


@tool("write:memory", effect="changes")
async def omniroute_memory_clear(
    memories: Memories,
    caller: Caller,
    *,
    type: MemoryType | None = None,
    older_than: str | None = None,
    api_key_id: str | None = None,
) -> Result:
    """Erase your memories: all, one type, or those created before olderThan (an ISO date, or a span such as 30d)."""
    try:
        before_ms = None if older_than is None else read_time(older_than, memories.clock())
    except ValueError:
        raise invalid("olderThan", f"{quoted(str(older_than))} is neither an ISO date nor a span such as 30d") from None
    count = await memories.clear(_owner(caller, api_key_id), type, before_ms)
    return {"success": True, "data": {"deletedCount": count, "message": f"Erased {count}."}}


TOOLS = (omniroute_memory_search, omniroute_memory_add, omniroute_memory_clear)
