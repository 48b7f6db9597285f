"""Each fetching service's request, and where its reply has the page."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from omniroute.base.errors import Refusal
from omniroute.context.outside import Request, present
from omniroute.context.sources import Source
from omniroute.context.web.pages import Format, Page, Wish, site_error
from omniroute.wire.prompt import Json


class Reader(NamedTuple):
    ask: Callable[[Source[Any], str, Wish], Request]
    read: Callable[[Json, str, Format], Page]
    """It may raise `LookupError`, `TypeError` or `AttributeError` on a reply of another shape."""
    formats: tuple[Format, ...] = ("markdown", "html", "links", "screenshot")
    can_wait: bool = True


def _ask_firecrawl(source: Source[Any], url: str, wish: Wish) -> Request:
    body: Json = {"url": url, "formats": [{"type": wish.format}], "timeout": 40_000}
    body |= {"actions": [{"type": "wait", "selector": wish.selector}]} if wish.selector else {}
    return Request("POST", f"{source.options.base_url}/scrape", source.bearer, body=body, only_reads=True)


def _read_firecrawl(reply: Json, url: str, format: Format) -> Page:
    data = reply["data"]
    facts = data.get("metadata") or {}
    if (status := facts.get("statusCode") or 200) >= 400:
        raise site_error(url, status)
    title, description = (_first(facts.get(name)) for name in ("title", "description"))
    content = data[format] if format in ("markdown", "html") else ""
    return Page(
        facts.get("url") or url, content, tuple(data.get("links") or ()), title, description, data.get("screenshot")
    )


def _first(value: Any) -> str | None:
    return (value[0] if value else None) if isinstance(value, list) else value


def _ask_jina(source: Source[Any], url: str, wish: Wish) -> Request:
    wishes = {
        "x-respond-with": wish.format if wish.format in ("html", "screenshot") else None,
        "x-with-links-summary": "true" if wish.format == "links" else None,
        "x-wait-for-selector": wish.selector,
    }
    headers = {**source.bearer, "accept": "application/json", "x-timeout": "40", **present(wishes)}
    return Request("POST", f"{source.options.base_url}/", headers, body={"url": url}, only_reads=True)


def _read_jina(reply: Json, url: str, format: Format) -> Page:
    data = reply["data"]
    if status := re.search(r"returned error ([45]\d\d)", data.get("warning") or ""):
        raise site_error(url, int(status[1]))
    links, content = data.get("links") or {}, data.get("html") or data.get("content") or ""
    found = tuple(links.values()) if isinstance(links, dict) else tuple(pair[-1] for pair in links)
    return Page(
        data.get("url") or url, content, found, data.get("title"), data.get("description"), data.get("screenshotUrl")
    )


def _ask_tavily(source: Source[Any], url: str, wish: Wish) -> Request:
    body = {"urls": [url], "format": "markdown"}
    return Request("POST", f"{source.options.base_url}/extract", source.bearer, body=body, only_reads=True)


def _read_tavily(reply: Json, url: str, format: Format) -> Page:
    if not reply["results"]:
        problem = str(reply["failed_results"][0]["error"])[:300]
        raise Refusal(502, "site_error", f"tavily-search could not fetch the page: {problem}.")
    return Page(reply["results"][0].get("url") or url, reply["results"][0]["raw_content"] or "")


READERS = {
    "firecrawl": Reader(_ask_firecrawl, _read_firecrawl),
    "jina-reader": Reader(_ask_jina, _read_jina),
    "tavily-search": Reader(_ask_tavily, _read_tavily, ("markdown",), can_wait=False),
}
