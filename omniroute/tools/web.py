"""Tools that search the web and fetch its pages."""

from typing import Annotated, Literal

from msgspec import Meta

from omniroute.access.callers import Caller
from omniroute.context.web import engines
from omniroute.context.web.browser import BrowserPool
from omniroute.context.web.engines import Query
from omniroute.context.web.fetch import Fetcher, WebFetch
from omniroute.context.web.pages import Format, Wish
from omniroute.context.web.search import WebSearch
from omniroute.tools.declaration import Result, tool

_Query = Annotated[str, Meta(min_length=1, max_length=500)]
_Count = Annotated[int, Meta(ge=1, le=20)]
_searches = tool("execute:search", effect="spends", verbatim=True, snake_case=True)


@_searches
async def omniroute_web_search(
    search: WebSearch,
    caller: Caller,
    *,
    query: _Query,
    max_results: _Count = 5,
    search_type: Literal["web", "news"] = "web",
    provider: Literal["searxng-search", "brave-search", "tavily-search", "serper-search", "exa-search"] | None = None,
) -> Result:
    """Search the web or the news. With no provider, each that is set up is tried in turn."""
    return await search.search(caller, engines.WEB, Query(query, max_results, search_type == "news"), provider)


@_searches
async def omniroute_x_search(
    search: WebSearch,
    caller: Caller,
    *,
    query: _Query,
    max_results: _Count = 5,
    provider: Literal["x-search", "xquik-search"] | None = None,
) -> Result:
    """Search posts on X. From x-search, snippets are a model's words about the posts."""
    return await search.search(caller, engines.X, Query(query, max_results), provider)


@_searches
async def omniroute_web_fetch(
    fetcher: WebFetch,
    caller: Caller,
    *,
    url: Annotated[str, Meta(min_length=1)],
    format: Format = "markdown",
    provider: Fetcher | None = None,
    include_metadata: bool = False,
    wait_for_selector: str | None = None,
    depth: Annotated[int, Meta(ge=0, le=2)] = 0,
) -> Result:
    """Fetch one public web page as Markdown, HTML, links or a screenshot. It needs no account."""
    page = await fetcher.fetch(caller, url, Wish(format, wait_for_selector), provider)
    page |= {} if include_metadata else {"metadata": None}
    return page | ({"warning": "Only this page was fetched: depth follows no links."} if depth else {})


@tool("read:health")
async def omniroute_browser_pool_status(browsers: BrowserPool) -> Result:
    """Report on the headless browsers that render fetched pages."""
    return browsers.describe()


TOOLS = (omniroute_web_search, omniroute_x_search, omniroute_web_fetch, omniroute_browser_pool_status)
