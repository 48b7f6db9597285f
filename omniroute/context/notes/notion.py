"""Notion's API, in the version where a database is a container of data sources."""

import re
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.context.options import ServiceOptions
from omniroute.context.outside import Outside, Request, present
from omniroute.context.sources import Source, Sources
from omniroute.wire.prompt import Json

VERSION = "2026-03-11"
MAX_BLOCKS = 100
_ID = re.compile(r"(?:https?://[^?#]*[/-])?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})(?:[?#].*)?", re.IGNORECASE)


@frozen
class Notion:
    _sources: Sources
    _outside: Outside

    async def try_out(self, source: Source[ServiceOptions]) -> Mapping[str, Any]:
        await self._call("POST", "/search", {"page_size": 1}, source)
        return {}

    async def search(self, query: str, paging: Json) -> Json:
        return await self._call("POST", "/search", {"query": query, **paging})

    async def page(self, id: str) -> Json:
        return await self._call("GET", f"/pages/{_id(id, 'pageId')}")

    async def children(self, id: str, paging: Json) -> Json:
        return await self._call("GET", f"/blocks/{_id(id, 'blockId')}/children", paging)

    async def database(self, id: str) -> Json:
        """With the `properties` of its data source, if it has just one. A search gives ids of data sources."""
        if (found := await self._container(id := _id(id, "databaseId"))) is None:
            return await self._call("GET", f"/data_sources/{id}")
        match found.get("data_sources"):
            case [{"id": str(only)}]:
                schema = await self._call("GET", f"/data_sources/{_id(only, 'data_sources')}")
                return found | {"properties": schema.get("properties")}
        return found

    async def rows(self, id: str, query: Json) -> Json:
        if found := await self._container(id := _id(id, "databaseId")):
            if len(parts := found.get("data_sources") or []) != 1:
                names = ", ".join(f"{each.get('id')} ({each.get('name')})" for each in parts)
                raise invalid("databaseId", f"the database has {len(parts)} data sources. Give one's id: {names}")
            id = _id(str(parts[0].get("id")), "data_sources")
        return await self._call("POST", f"/data_sources/{id}/query", query)

    async def append(self, id: str, blocks: list[Any], after: str | None) -> Json:
        if not 0 < len(blocks) <= MAX_BLOCKS:
            raise invalid("children", f"has {len(blocks)} blocks, and Notion takes 1 to {MAX_BLOCKS}. None was added")
        position = after and {"type": "after_block", "after_block": {"id": _id(after, "after")}}
        body = {"children": blocks, "position": position or None}
        return await self._call("PATCH", f"/blocks/{_id(id, 'blockId')}/children", body)

    async def _container(self, id: str) -> Json | None:
        try:
            return await self._call("GET", f"/databases/{id}")
        except Refusal as refusal:
            if refusal.details.get("status") in (400, 404):
                return None
            raise

    async def _call(
        self, method: str, path: str, fields: Json | None = None, source: Source[ServiceOptions] | None = None
    ) -> Json:
        source = source or self._sources.require("notion", ServiceOptions)
        headers = {**source.bearer, "notion-version": VERSION}
        query, body = (fields, None) if method == "GET" else (None, present(fields or {}))
        request = Request(method, source.options.base_url + path, headers, query, body, only_reads=method == "POST")
        found: Json = (await self._outside.call("Notion", request, within_s=55)).json(Json)
        return found


def _id(text: str, field: str) -> str:
    if (found := _ID.fullmatch(text.strip()[:2000])) is None:
        raise invalid(field, f"{quoted(text)} is neither a Notion id, which has 32 hex digits, nor a link with one")
    return found[1]
