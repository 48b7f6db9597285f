"""Stand-ins for the context sources. Each enforces its service's documented auth, paging, limits and errors."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.provider import Provider, Reply, json_reply

TOKEN = "token-of-the-service"


async def serve(daemon, handler, ssl_context=None):
    server = await daemon.nursery.start(Provider().serve, ssl_context)
    server.default = handler
    return server


async def set_up(daemon, name, handler, ssl_context=None, **settings):
    server = await serve(daemon, handler, ssl_context)
    await daemon.api("POST", f"/settings/{name}", {"baseUrl": server.origin, "token": TOKEN, **settings})
    server.received.clear()
    return server


async def refused(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error, result.content[0].text
    return result.content[0].text


def parts(received):
    url = urlsplit(received.path)
    return [unquote(part) for part in url.path.split("/")[1:]], dict(parse_qsl(url.query))


def page(html, status=200, kind="text/html; charset=utf-8", **headers):
    return Reply([html if isinstance(html, bytes) else html.encode()], status, {"content-type": kind, **headers})


class Notion:
    PAGE, DATABASE, SOURCE, SPLIT, ABSENT = (digit * 32 for digit in "abcde")

    def __init__(self):
        self.blocks = [{"object": "block", "id": f"{number:032x}"} for number in range(120)]

    def __call__(self, received):
        path, query = parts(received)
        fields = received.body or query
        if received.headers.get("authorization") != f"Bearer {TOKEN}":
            return self.error(401, "unauthorized")
        if received.headers.get("notion-version") != "2026-03-11" or None in fields.values() or "after" in fields:
            return self.error(400, "validation_error")
        match received.method, *path:
            case "POST", "search":
                found = [{"object": "page", "id": self.PAGE}, {"object": "data_source", "id": self.SOURCE}]
                return self.listed(found, fields)
            case "GET", "pages", self.PAGE:
                return json_reply({"object": "page", "id": self.PAGE})
            case "GET", "blocks", self.PAGE, "children":
                return self.listed(self.blocks, fields)
            case "PATCH", "blocks", self.PAGE, "children" if len(fields["children"]) <= 100:
                after = fields.get("position", {}).get("after_block", self.blocks[-1])["id"]
                at = [each.get("id") for each in self.blocks].index(after) + 1
                self.blocks[at:at] = fields["children"]
                return self.listed(fields["children"], {})
            case "GET", "databases", self.DATABASE | self.SPLIT as id:
                sources = [{"id": self.SOURCE, "name": "Tasks"}, {"id": self.ABSENT, "name": "Old"}]
                return json_reply({"object": "database", "data_sources": sources[: 1 + (id == self.SPLIT)]})
            case "GET", "data_sources", self.SOURCE:
                return json_reply({"object": "data_source", "properties": {"Done": {"type": "checkbox"}}})
            case "POST", "data_sources", self.SOURCE, "query":
                return self.listed([{"object": "page"}] * (1 if "filter" in fields else 3), fields)
        return self.error(404, "object_not_found")

    def listed(self, rows, fields):
        start, size = int(fields.get("start_cursor", 0)), int(fields.get("page_size", 100))
        more = start + size < len(rows)
        body = {
            "results": rows[start : start + size],
            "has_more": more,
            "next_cursor": str(start + size) if more else None,
        }
        return json_reply(body) if size <= 100 else self.error(400, "validation_error")

    @staticmethod
    def error(status, code, **headers):
        return json_reply({"object": "error", "status": status, "code": code, "message": "No."}, status, headers)


class Obsidian:
    def __init__(self, version):
        self.version, self.notes, self.patches, self.actions = version, {}, [], []

    def __call__(self, received):
        (path, query), headers, new = parts(received), received.headers, self.version >= "5"
        known = headers.get("authorization") == f"Bearer {TOKEN}"
        if path == [""]:
            return json_reply({"status": "OK", "authenticated": known, "versions": {"self": self.version}})
        if not known or (new and "target-type" in headers):
            return self.error(40083 if known else 40101)
        match received.method, *path:
            case "GET", "vault", *folder, "":
                start = "".join(f"{part}/" for part in folder)
                names = {
                    "".join(name[len(start) :].partition("/")[:2]) for name in self.notes if name.startswith(start)
                }
                return json_reply({"files": sorted(names)}) if names else self.error(40400)
            case "GET", "vault", *_, "heading", outer, inner if new:
                return page(f"under {outer}, {inner}", kind="text/markdown")
            case _, "vault", *name:
                return self.note("/".join(name), received)
            case "POST", "search", "simple", "":
                return json_reply([{"filename": name} for name, text in self.notes.items() if query["query"] in text])
            case "POST", "search", "" if headers["content-type"] == "application/vnd.olrapi.jsonlogic+json":
                return json_reply([{"filename": name, "result": received.body} for name in self.notes])
            case "GET", "active", "":
                return page("open", kind="text/markdown", **{"content-location": "caf%C3%A9.md"})
            case "GET", "periodic", *date, "" if not new:
                return page(" ".join(date), kind="text/markdown")
            case "GET", "tags" | "commands" as name, "":
                return json_reply({name: []})
            case "POST", "commands" | "open", *rest:
                self.actions.append(rest)
                return Reply([], 204)
        return self.error(40400)

    def note(self, name, received):
        headers, text = received.headers, received.raw.decode()
        if received.method in ("PUT", "POST") and headers["content-type"] == "text/markdown":
            self.notes[name] = self.notes.get(name, "") * (received.method == "POST") + text
        elif name not in self.notes:
            return self.error(40400)
        elif received.method == "GET" and "+json" in (accept := headers.get("accept", "")):
            return page(json.dumps({"view": accept.split(".")[-1]}), kind=accept)
        elif received.method == "GET":
            part = "target" in headers and f"under {unquote(headers['target']).replace('::', ', ')}"
            return page(part or self.notes[name], kind="text/markdown")
        elif received.method == "PATCH" and self.version >= "5":
            edit = received.body
            target = "::".join(edit["target"]) if edit["targetType"] == "heading" else edit["target"]
            self.patches.append(
                (edit["operation"], target, edit["value" if edit["targetType"] == "frontmatter" else "content"])
            )
            return page("patched", kind="text/markdown")
        elif received.method == "PATCH":
            content = received.body if headers["content-type"] == "application/json" else text
            self.patches.append((headers["operation"], unquote(headers["target"]), content))
            return page("patched", kind="text/markdown")
        elif received.method == "MOVE":
            if (destination := unquote(headers["destination"])) in self.notes:
                return self.error(40920)
            self.notes[destination] = self.notes.pop(name)
        elif received.method == "DELETE":
            del self.notes[name]
        return Reply([], 204)

    def error(self, code):
        return json_reply({"message": f"Error {code}", "errorCode": code}, code // 100)


def web_service(name):
    """Every search finds the same two pages, and every fetch the same text."""
    in_header = {"brave-search": "x-subscription-token"} | dict.fromkeys(
        ("serper-search", "exa-search", "xquik-search"), "x-api-key"
    )

    def rows(url, snippet):
        return [{"title": "T & co", url: f"https://example.test/{n}", snippet: f"about {n}"} for n in (1, 1, 2)]

    def answer(received):
        (path, query), body = parts(received), received.body or {}
        if received.headers.get(in_header.get(name, "authorization"), "").removeprefix("Bearer ") != TOKEN:
            code = {"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}
            return json_reply(code, 422) if name == "brave-search" else json_reply({"error": "unauthenticated"}, 401)
        match name, received.method, "/".join(path), query | body:
            case "brave-search", "GET", "web/search" | "news/search", {"q": _, "count": count} if int(count) <= 20:
                marked = [each | {"title": "<strong>T</strong> &amp; co"} for each in rows("url", "description")]
                return json_reply({"web": {"results": marked}} if path[0] == "web" else {"results": marked})
            case "tavily-search", "POST", "search", {"query": _, "max_results": _, "topic": "general" | "news"}:
                return json_reply({"results": rows("url", "content")})
            case "serper-search", "POST", "search" | "news", {"q": _}:
                return json_reply({"organic" if path == ["search"] else "news": rows("link", "snippet")})
            case "exa-search", "POST", "search", {"query": _, "contents": _}:
                return json_reply({"results": rows("url", "text"), "costDollars": {"total": 0.007}})
            case "searxng-search", "GET", "search", {"q": _, "format": "json"}:
                return json_reply({"results": rows("url", "content")})
            case "x-search", "POST", "responses", {"model": _, "tools": [{"type": "x_search"}]}:
                cited = {
                    "type": "url_citation",
                    "url": "https://x.test/1",
                    "title": "1",
                    "start_index": 9,
                    "end_index": 12,
                }
                said = {"type": "output_text", "text": "It is out[1]", "annotations": [cited]}
                return json_reply({"output": [{"type": "reasoning"}, {"type": "message", "content": [said]}]})
            case "xquik-search", "GET", "x/tweets/search", {"q": _}:
                tweets = [{"id": "7", "text": "It is out", "author": {"username": "dev"}}] * ("cursor" in query)
                return json_reply({"tweets": tweets, "has_next_page": not tweets, "next_cursor": "next"})
            case "firecrawl", "POST", "scrape", {"url": url, "formats": [{"type": _}]}:
                facts = {"title": ["T"], "statusCode": 404 if "gone" in url else 200}
                return json_reply(
                    {"success": True, "data": {"markdown": "text", "screenshot": "s.png", "metadata": facts}}
                )
            case "jina-reader", "POST", "", {"url": url} if received.headers["accept"] == "application/json":
                return json_reply({"data": {"title": "T", "url": url, "content": "text"}})
            case "tavily-search", "POST", "extract", {"urls": [url]}:
                return json_reply({"results": [{"url": url, "raw_content": "text"}], "failed_results": []})
        return json_reply({"error": "bad request"}, 400)

    return answer
