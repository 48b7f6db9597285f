"""The skills that every key has, each off until it is enabled."""

import re
from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal, invalid, quoted, too_large
from omniroute.base.folder import write_private
from omniroute.context.outside import Request
from omniroute.context.paths import open_within, segments, walk
from omniroute.context.web import engines
from omniroute.context.web.direct import DEADLINE_S, Direct
from omniroute.context.web.search import WebSearch
from omniroute.extensions.skills.definition import Definition, Schemas

Json = dict[str, Any]
MAX_FILE_BYTES = 1 << 20
MAX_WORKSPACE_FILES = 1000
MAX_BODY_BYTES = 256_000
OUTWARD = ("http_request", "web_search")
"""These need the scope of the web tools too."""
_NOT_SENT = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding", "cookie", "authorization")
_HEADER = re.compile(r"[A-Za-z0-9_-]{1,100}: [ -~]{0,8000}")
_PATH = {"type": "string", "minLength": 1, "maxLength": 1000}


def _define(name: str, description: str, required: list[str], **fields: Json) -> Definition:
    schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    return Definition(name, description, (), schema=Schemas(schema))


DEFINITIONS = (
    _define("file_read", "Read a text file of your workspace.", ["path"], path=_PATH),
    _define(
        "file_write",
        "Write a text file in your workspace, replacing any of that path.",
        ["path", "content"],
        path=_PATH,
        content={"type": "string"},
    ),
    _define(
        "http_request",
        "Send one HTTP request to a public address. A body that is not text is sent as JSON.",
        ["url"],
        url={"type": "string"},
        method={"type": "string", "enum": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]},
        headers={"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 50},
        body={},
    ),
    _define(
        "web_search",
        "Search the web.",
        ["query"],
        query={"type": "string", "minLength": 1, "maxLength": 500},
        max_results={"type": "integer", "minimum": 1, "maximum": 20},
    ),
)


@frozen
class Builtins:
    _direct: Direct
    _search: WebSearch

    async def run(self, name: str, given: Json, workspace: Path, caller: Caller) -> Json:
        if name == "web_search":
            query = engines.Query(given["query"], int(given.get("max_results", 5)))
            return await self._search.search(caller, engines.WEB, query, None)
        if name == "http_request":
            return await self._request(given)
        try:
            work = _read if name == "file_read" else _write
            return await trio.to_thread.run_sync(work, workspace, segments(given["path"], "path"), given)
        except OSError as error:
            raise Refusal(400, "file_error", f"{quoted(given['path'])}: {error.strerror}.") from None

    async def _request(self, given: Json) -> Json:
        headers = {name.lower(): value.strip() for name, value in given.get("headers", {}).items()}
        if bad := [name for name, value in headers.items() if not _HEADER.fullmatch(f"{name}: {value}") or ":" in name]:
            raise invalid("headers", f"{quoted(bad[0])} must have a plain name, and one line of ASCII as its value")
        sent = {name: value for name, value in headers.items() if name not in _NOT_SENT}
        place, body = await self._direct.locate(given["url"]), given.get("body")
        body = body.encode() if isinstance(body, str) else body
        request = Request(given.get("method", "GET"), place.url, sent, body=body)
        reply = await self._direct.send(place, request, trio.current_time() + DEADLINE_S)
        return {
            "status": reply.status,
            "headers": {name: value for name, value in reply.headers.items() if name != "set-cookie"},
            "body": reply.body[:MAX_BODY_BYTES].decode(errors="replace"),
            "truncated": len(reply.body) > MAX_BODY_BYTES,
            "droppedHeaders": [name for name in headers if name not in sent],
        }


def _read(workspace: Path, parts: list[str], given: Json) -> Json:
    with open_within(workspace, parts) as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise too_large("The file", MAX_FILE_BYTES)
    try:
        return {"path": given["path"], "content": content.decode("utf-8-sig"), "bytes": len(content)}
    except UnicodeDecodeError:
        raise invalid("path", f"{quoted(given['path'])} is not text in UTF-8") from None


def _write(workspace: Path, parts: list[str], given: Json) -> Json:
    if len(content := given["content"].encode()) > MAX_FILE_BYTES:
        raise too_large("The content", MAX_FILE_BYTES)
    target = workspace.joinpath(*parts)
    if target.resolve() != workspace.resolve().joinpath(*parts):
        raise invalid("path", f"{quoted(given['path'])} leads through a link, and links are not followed")
    if not target.exists() and sum(1 for _ in walk(workspace, bool)) >= MAX_WORKSPACE_FILES:
        raise Refusal(413, "too_large", f"The workspace has {MAX_WORKSPACE_FILES} files, which is the limit.")
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(target, content)
    return {"path": given["path"], "bytes": len(content)}
