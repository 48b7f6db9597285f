"""Tools for Notion. Each relays Notion's own answer."""

from typing import Annotated, Any

from msgspec import Meta

from omniroute.context.notes.notion import Notion
from omniroute.tools.declaration import Result, tool

_Id = Annotated[str, Meta(min_length=1)]
_Size = Annotated[int, Meta(ge=1, le=100)]


def _paging(size: int, cursor: str | None) -> dict[str, Any]:
    return {"page_size": size, "start_cursor": cursor or None}


@tool("read:notion", verbatim=True)
async def notion_search(
    notion: Notion,
    *,
    query: Annotated[str, Meta(min_length=1, max_length=500)],
    page_size: _Size = 20,
    start_cursor: str | None = None,
) -> Result:
    """Find Notion pages and databases by title."""
    return await notion.search(query, _paging(page_size, start_cursor))


@tool("read:notion", verbatim=True)
async def notion_get_page(notion: Notion, *, page_id: _Id) -> Result:
    """Get a Notion page's properties, by id or link. Its text is in notion_list_block_children."""
    return await notion.page(page_id)


@tool("read:notion", verbatim=True)
async def notion_list_block_children(
    notion: Notion, *, block_id: _Id, page_size: _Size = 50, start_cursor: str | None = None
) -> Result:
    """List the blocks directly under a Notion page or block."""
    return await notion.children(block_id, _paging(page_size, start_cursor))


@tool("read:notion", verbatim=True)
async def notion_query_database(
    notion: Notion,
    *,
    database_id: _Id,
    filter: dict[str, Any] | None = None,
    sorts: list[dict[str, Any]] | None = None,
    page_size: _Size = 50,
    start_cursor: str | None = None,
) -> Result:
    """List the rows of a Notion database or data source, with Notion's filter and sorts."""
    query = {"filter": filter or None, "sorts": sorts or None, **_paging(page_size, start_cursor)}
    return await notion.rows(database_id, query)


@tool("read:notion", verbatim=True)
async def notion_get_database(notion: Notion, *, database_id: _Id) -> Result:
    """Get a Notion database or data source, with its properties."""
    return await notion.database(database_id)


@tool("write:notion", effect="adds", verbatim=True)
async def notion_append_blocks(
    notion: Notion, *, block_id: _Id, children: list[dict[str, Any]], after: str | None = None
) -> Result:
    """Add up to 100 blocks under a Notion page or block: at the end, or after a block."""
    return await notion.append(block_id, children, after)


TOOLS = (
    notion_search,
    notion_get_page,
    notion_list_block_children,
    notion_query_database,
    notion_get_database,
    notion_append_blocks,
)
