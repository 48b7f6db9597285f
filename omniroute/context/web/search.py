"""Searches the web or X through the services that are set up."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from attrs import Factory, frozen

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.clock import MINUTE_MS, Clock
from omniroute.base.errors import Refusal
from omniroute.base.lru import SizedLru
from omniroute.base.money import to_usd
from omniroute.context.options import PaidOptions, setup_command
from omniroute.context.outside import Outside, present
from omniroute.context.sources import Source, Sources
from omniroute.context.web.engines import Engine, Found, Query, Results
from omniroute.context.web.errands import Errands, Runner
from omniroute.wire.prompt import Json

FRESH_FOR_MS = 5 * MINUTE_MS
CACHE_BYTES = 4 << 20
SNIPPET_CHARS = 1000


@frozen
class WebSearch:
    _sources: Sources
    _outside: Outside
    _errands: Errands
    _clock: Clock
    _recent: SizedLru[object, tuple[int, Json]] = Factory(lambda: SizedLru(CACHE_BYTES))

    async def search(self, caller: Caller, engines: Mapping[str, Engine], query: Query, only: str | None) -> Json:
        """A service that is asked for by name has no fallback."""
        sources = [self._sources.require(only, PaidOptions)] if only else self._set_up(engines)
        asked = caller.id, tuple(each.name for each in sources), query, self._sources.position
        if (kept := self._recent.get(asked)) and self._clock() < kept[0]:
            return kept[1] | {"cached": True, "usage": {"queries_used": 0, "search_cost_usd": 0}}
        runners = [
            Runner(each.name, each.options.price_usd, partial(self._ask, each, engines[each.name], query))
            for each in sources
        ]
        done = await self._errands.first_answer(caller, "search", runners)
        found = {each.url: each for each in reversed(done.result.found) if isinstance(each.url, str)}
        rows = [_row(each) for each in done.result.found if isinstance(each.url, str) and found[each.url] is each]
        answer = {
            "id": done.id,
            "provider": done.by,
            "query": query.text,
            "results": [row | {"position": place} for place, row in enumerate(rows[: query.most], 1)],
            **present({"answer": done.result.answer}),
            "cached": False,
            "usage": {"queries_used": 1, "search_cost_usd": to_usd(done.nano_usd)},
        }
        if rows:
            self._recent.put(asked, (self._clock() + FRESH_FOR_MS, answer), len(jsonio.encode(answer)))
        return answer

    def _set_up(self, engines: Mapping[str, Engine]) -> list[Source[PaidOptions]]:
        if found := [source for name in engines if (source := self._sources.find(name, PaidOptions))]:
            return found
        *others, last = engines
        message = f"No search service is set up. Run `{setup_command(last)}`, or the like for {', '.join(others)}."
        raise Refusal(409, "not_set_up", message)

    async def _ask(self, source: Source[Any], engine: Engine, query: Query) -> tuple[Results, float | None]:
        """An empty page may still have a next one."""
        results = await self._page(source, engine, query)
        if results.cursor and not results.found:
            results = await self._page(source, engine, query._replace(cursor=results.cursor))
        return results, results.usd

    async def _page(self, source: Source[Any], engine: Engine, query: Query) -> Results:
        def read(found: Json) -> Results:
            if problem := found.get("error"):
                message = f"{source.name} answered with an error: {self._outside.safe(problem)}."
                raise Refusal(502, "source_failed", message)
            return engine.read(found)

        try:
            reply = await self._outside.call(source.name, engine.ask(source, query), tries=1, within_s=engine.within_s)
            return reply.read(read, Json)
        except Refusal as refusal:
            if source.name == "searxng-search" and refusal.details.get("status") == 403:
                refusal.message += " Its settings.yml must list json under search.formats."
            raise


def _row(found: Found) -> Json:
    row = {
        "title": str(found.title or found.url),
        "url": found.url,
        "snippet": str(found.snippet or "")[:SNIPPET_CHARS],
    }
    return row | ({"published_at": found.date} if isinstance(found.date, str) else {})
