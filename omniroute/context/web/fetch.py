"""Gets a page's text: through a service that is set up for that, or else directly."""

from functools import partial
from typing import Any, Literal, get_args

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid
from omniroute.context.options import PaidOptions, setup_command
from omniroute.context.outside import Outside
from omniroute.context.sources import Source, Sources
from omniroute.context.web import pages
from omniroute.context.web.browser import INSTALL, BrowserPool
from omniroute.context.web.direct import Direct, Place
from omniroute.context.web.errands import Errands, Runner
from omniroute.context.web.pages import Page, Wish
from omniroute.context.web.readers import READERS

Fetcher = Literal["firecrawl", "jina-reader", "direct", "browser", "tavily-search"]
"""In the order in which they are tried. Tavily is set up for searching, so it is the last resort."""
MAX_CONTENT_CHARS = 200_000
MAX_LINKS = 2000
SERVICE_DEADLINE_S = 45


@frozen
class WebFetch:
    _sources: Sources
    _outside: Outside
    _direct: Direct
    _browsers: BrowserPool
    _errands: Errands

    async def fetch(self, caller: Caller, url: str, wish: Wish, only: Fetcher | None) -> dict[str, Any]:
        if wish.selector and not (wish.selector.isascii() and wish.selector.isprintable() and len(wish.selector) < 500):
            raise invalid("wait_for_selector", "must be a short CSS selector in ASCII")
        place = await self._direct.locate(url)
        reasons = {name: self._unfit(name, place, wish) for name in ([only] if only else get_args(Fetcher))}
        if all(reasons.values()):
            raise Refusal(409, "not_set_up", " ".join(f"{name} {reason}." for name, reason in reasons.items()))
        fit = [name for name, reason in reasons.items() if not reason]
        runners = [self._runner(name, place, wish, last=name == fit[-1]) for name in fit]
        done = await self._errands.first_answer(caller, "fetch", runners)
        page, as_links = done.result, wish.format == "links"
        truncated = len(page.links) > MAX_LINKS if as_links else len(page.content) > MAX_CONTENT_CHARS
        content = "" if as_links else page.content[:MAX_CONTENT_CHARS]
        if truncated and not as_links:
            content += f"\n[Cut here: the page has {len(page.content):,} characters.]"
        if page.needs_scripts and not self._browsers.installed:
            content += f"\n[The page may need JavaScript. The browser {INSTALL}.]"
        return {
            "provider": done.by,
            "url": page.url,
            "content": content,
            "links": page.links[: MAX_LINKS * as_links],
            "metadata": {"title": page.title, "description": page.description, "truncated": truncated},
            "screenshot_url": page.screenshot_url,
        }

    def _unfit(self, name: str, place: Place, wish: Wish) -> str | None:
        reader = READERS.get(name)
        if wish.format not in (reader.formats if reader else ("markdown", "html", "links")):
            return f"cannot give the format {wish.format}"
        if wish.selector and not (reader.can_wait if reader else name == "browser"):
            return "cannot wait for a selector"
        if reader and not place.is_public:
            return "is not told of private addresses"
        if reader and not self._sources.find(name, PaidOptions):
            return f"is not set up: `{setup_command(name)}`"
        return INSTALL if name == "browser" and not self._browsers.installed else None

    def _runner(self, name: str, place: Place, wish: Wish, *, last: bool) -> Runner[Page]:
        if name == "direct":
            return Runner(name, 0, partial(self._directly, place, wish, last), is_ours=True)
        if name == "browser":
            return Runner(name, 0, partial(self._rendered, place, wish), is_ours=True)
        source = self._sources.require(name, PaidOptions)
        return Runner(name, source.options.price_usd, partial(self._through, source, place.url, wish))

    async def _directly(self, place: Place, wish: Wish, last: bool) -> tuple[Page, None]:
        page = await trio.to_thread.run_sync(pages.from_reply, *await self._direct.get(place), wish.format)
        if page.needs_scripts and not last:
            raise Refusal(502, "needs_scripts", "The page is nearly empty without JavaScript.")
        return page, None

    async def _rendered(self, place: Place, wish: Wish) -> tuple[Page, None]:
        url, html = await self._browsers.render(place, wish.selector)
        return await trio.to_thread.run_sync(pages.from_html, url, html, wish.format), None

    async def _through(self, source: Source[PaidOptions], url: str, wish: Wish) -> tuple[Page, None]:
        reader = READERS[source.name]
        reply = await self._outside.call(
            source.name, reader.ask(source, url, wish), tries=1, within_s=SERVICE_DEADLINE_S
        )
        return reply.read(lambda found: jsonio.convert(reader.read(found, url, wish.format)[:], Page)), None
