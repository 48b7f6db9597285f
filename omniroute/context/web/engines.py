"""Each search service's request, and where its reply has the results."""

import html
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from omniroute.context.outside import Request
from omniroute.context.sources import Source
from omniroute.wire.prompt import Json


class Query(NamedTuple):
    text: str
    most: int
    news: bool = False
    cursor: str | None = None


class Found(NamedTuple):
    title: object
    url: object
    snippet: object
    date: object = None


class Results(NamedTuple):
    found: list[Found]
    usd: float | None = None
    answer: str | None = None
    cursor: str | None = None


class Engine(NamedTuple):
    ask: Callable[[Source[Any], Query], Request]
    read: Callable[[Json], Results]
    """It may raise `LookupError`, `TypeError` or `AttributeError` on a reply of another shape."""
    within_s: float = 15


def _rows(rows: list[Json], *fields: str) -> list[Found]:
    return [Found(*map(row.get, fields)) for row in rows]


def _ask_brave(source: Source[Any], query: Query) -> Request:
    headers = {"x-subscription-token": source.token, "accept": "application/json"}
    url = f"{source.options.base_url}/{'news' if query.news else 'web'}/search"
    return Request("GET", url, headers, {"q": query.text, "count": query.most})


def _read_brave(reply: Json) -> Results:
    def plain(marked: object) -> str:
        return html.unescape(re.sub(r"</?strong>", "", str(marked or "")))

    found = _rows(reply.get("web", reply).get("results", []), "title", "url", "description", "page_age")
    return Results([each._replace(title=plain(each.title), snippet=plain(each.snippet)) for each in found])


def _ask_tavily(source: Source[Any], query: Query) -> Request:
    body = {"query": query.text, "max_results": query.most, "topic": "news" if query.news else "general"}
    return Request("POST", f"{source.options.base_url}/search", source.bearer, body=body, only_reads=True)


def _ask_serper(source: Source[Any], query: Query) -> Request:
    url, body = f"{source.options.base_url}/{'news' if query.news else 'search'}", {"q": query.text, "num": query.most}
    return Request("POST", url, {"x-api-key": source.token}, body=body, only_reads=True)


def _ask_exa(source: Source[Any], query: Query) -> Request:
    body: Json = {"query": query.text, "numResults": query.most, "contents": {"text": {"maxCharacters": 1000}}}
    body |= {"category": "news"} if query.news else {}
    return Request("POST", f"{source.options.base_url}/search", {"x-api-key": source.token}, body=body, only_reads=True)


def _read_exa(reply: Json) -> Results:
    found = _rows(reply["results"], "title", "url", "text", "publishedDate")
    match reply.get("costDollars"):
        case {"total": int(usd) | float(usd)} if 0 <= usd < 1000:
            return Results(found, usd)
    return Results(found)


def _ask_searxng(source: Source[Any], query: Query) -> Request:
    fields = {"q": query.text, "format": "json", "categories": "news" if query.news else "general"}
    return Request("GET", f"{source.options.base_url}/search", source.bearer, fields)


def _ask_xai(source: Source[Any], query: Query) -> Request:
    prompt = f"Find up to {query.most} posts on X about the following, and cite each.\n\n{query.text}"
    body = {"model": source.options.model, "input": [{"role": "user", "content": prompt}]}
    body |= {"tools": [{"type": "x_search"}], "store": False}
    return Request("POST", f"{source.options.base_url}/responses", source.bearer, body=body, only_reads=True)


def _read_xai(reply: Json) -> Results:
    """It is a model's answer with citations. Each one's snippet is what the answer says before it."""
    found, texts = [], []
    for part in (part for item in reply["output"] if item.get("type") == "message" for part in item["content"]):
        texts.append(text := part.get("text") or "")
        start = 0
        for cited in (each for each in part.get("annotations") or () if each.get("type") == "url_citation"):
            said = text[start : cited.get("start_index") or start].strip().rpartition("\n")[2]
            title = None if str(cited.get("title")).isdecimal() else cited.get("title")
            found.append(Found(title, cited.get("url"), said))
            start = cited.get("end_index") or start
    return Results(found, answer="\n".join(texts))


def _ask_xquik(source: Source[Any], query: Query) -> Request:
    fields = {"q": query.text, "limit": query.most, "cursor": query.cursor}
    return Request("GET", f"{source.options.base_url}/x/tweets/search", {"x-api-key": source.token}, fields)


def _read_xquik(reply: Json) -> Results:
    def post(tweet: Json) -> Found:
        name = (tweet.get("author") or {}).get("username")
        url = tweet.get("url") or f"https://x.com/{name or 'i'}/status/{tweet['id']}"
        return Found(name and f"@{name}", url, tweet.get("text"), tweet.get("createdAt"))

    return Results(
        list(map(post, reply["tweets"])), cursor=reply["next_cursor"] if reply.get("has_next_page") else None
    )


WEB = {
    "searxng-search": Engine(
        _ask_searxng, lambda reply: Results(_rows(reply["results"], "title", "url", "content", "publishedDate"))
    ),
    "brave-search": Engine(_ask_brave, _read_brave),
    "tavily-search": Engine(
        _ask_tavily, lambda reply: Results(_rows(reply["results"], "title", "url", "content", "published_date"))
    ),
    "serper-search": Engine(
        _ask_serper,
        lambda reply: Results(
            _rows(reply.get("organic") or reply.get("news") or [], "title", "link", "snippet", "date")
        ),
    ),
    "exa-search": Engine(_ask_exa, _read_exa),
}
"""In the order in which they are tried."""
X = {"x-search": Engine(_ask_xai, _read_xai, 100), "xquik-search": Engine(_ask_xquik, _read_xquik)}
