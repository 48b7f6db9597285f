"""A fetched page, and how a site's reply becomes one."""

import re
from email.message import Message
from html import unescape
from typing import Literal, NamedTuple
from urllib.parse import urljoin

from omniroute.base.errors import Refusal
from omniroute.context.outside import Reply

Format = Literal["markdown", "html", "links", "screenshot"]
LEAST_READABLE_CHARS = 100
_DECLARED_CHARSET = re.compile(rb"""<meta[^>]{0,200}?charset=["']?([\w-]+)""", re.IGNORECASE)
_REFRESH = re.compile(r"""<meta[^>]{0,200}?content=["']?\d+ *; *url=["']?([^"'> ]+)""", re.IGNORECASE)
_TEXTUAL = re.compile(r"text/|application/(?:[\w.-]+\+)?(?:json|xml|javascript|yaml|x-yaml|toml|x-sh)$")
_HTML = ("text/html", "application/xhtml+xml")
_FRONT_MATTER = re.compile(r"\A---\n(?:.+\n)*?---\n+")


class Wish(NamedTuple):
    format: Format = "markdown"
    selector: str | None = None


class Page(NamedTuple):
    url: str
    content: str
    links: tuple[str, ...] = ()
    title: str | None = None
    description: str | None = None
    screenshot_url: str | None = None
    needs_scripts: bool = False


def site_error(url: str, status: int) -> Refusal:
    """Another way of fetching may pass a wall against robots, but will not find a page that is not there."""
    gone = status in (404, 410)
    details = {"final": gone, "status": status}
    return Refusal(404 if gone else 502, "site_error", f"{url[:200]} answered HTTP {status}.", details=details)


def from_reply(url: str, reply: Reply, format: Format) -> Page:
    if reply.status >= 300:
        raise site_error(url, reply.status)
    header = Message()
    header["content-type"] = reply.headers.get("content-type", "text/html")
    if not (_TEXTUAL.match(kind := header.get_content_type()) or kind in _HTML):
        raise Refusal(415, "not_text", f"The page is {kind[:100]}, which is not text.")
    in_page = _DECLARED_CHARSET.search(reply.body[:2048]) if kind in _HTML else None
    charset = header.get_content_charset() or (in_page and in_page[1].decode()) or "utf-8"
    try:  # On the web, the name of Latin-1 stands for Windows' superset of it.
        text = reply.body.decode("cp1252" if charset.lower() == "iso-8859-1" else charset, errors="replace")
    except (LookupError, ValueError):
        raise Refusal(415, "not_text", f"The page declares the unknown charset {charset[:40]!r}.") from None
    text = text.removeprefix("\ufeff")
    return from_html(url, text, format) if kind in _HTML else Page(url, text)


def from_html(url: str, html: str, format: Format) -> Page:
    from html_to_markdown import ConversionError, ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        sup_symbol="^",
        sub_symbol="~",
        inline_data_media="alt_text_only",
        # Some frameworks put a whole page in a form.
        preprocessing=PreprocessingOptions(enabled=format != "links", remove_forms=False),
        exclude_selectors=["svg", "noscript"],
    )
    try:
        converted = convert(html, options)
    except ConversionError as error:
        raise Refusal(415, "not_text", f"The page cannot be converted: {error}") from None
    markdown, facts = _FRONT_MATTER.sub("", converted.content or ""), converted.metadata
    written = dict.fromkeys(each.href for each in facts.links) if format == "links" else ()
    links = tuple(dict.fromkeys(filter(None, (_absolute(url, each) for each in written))))
    if len(markdown) < LEAST_READABLE_CHARS and (onward := _REFRESH.search(html[:10_000])):
        markdown += f"[The page leads on to {_absolute(url, unescape(onward[1]))}]"
    needs_scripts = len(markdown) < LEAST_READABLE_CHARS and "<script" in html.lower()
    content = html if format == "html" else markdown
    return Page(url, content, links, facts.document.title, facts.document.description, needs_scripts=needs_scripts)


def _absolute(base: str, link: str) -> str | None:
    try:
        return found if (found := urljoin(base, link).partition("#")[0]).startswith(("http:", "https:")) else None
    except ValueError:
        return None
