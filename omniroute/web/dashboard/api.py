"""Calls a REST route from a page, in this process and as the owner."""

from typing import Any
from urllib.parse import urlencode

import msgspec
from quart import Response, current_app, request
from werkzeug.datastructures import Headers

from omniroute.access.callers import OWNER
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.context.outside import present


async def api(method: str, path: str, body: object = None, /, **query: object) -> Any:
    """`path` follows /api, and is not quoted. A route's `Refusal` reaches the page with its field."""
    scope: Any = {**request.scope, "caller": OWNER}
    target = method, "http", f"/api{path}", urlencode(present(query)).encode(), Headers({"host": request.host})
    inner = current_app.request_class(*target, "", "1.1", scope, send_push_promise=request.send_push_promise)  # type: ignore[arg-type]
    inner.body.set_result(b"" if body is None else jsonio.encode(body))
    async with current_app.request_context(inner):
        reply = await current_app.dispatch_request()
    assert isinstance(reply, Response)
    return msgspec.json.decode(await reply.get_data(as_text=False))


async def tool(name: str, /, **arguments: object) -> Any:
    if (result := await api("POST", f"/tools/{name}", arguments)).get("success") is False:
        raise Refusal(409, "refused", result["error"])
    return result
