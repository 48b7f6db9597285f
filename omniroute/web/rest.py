"""The Quart app, and what all its routes share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import msgspec
from quart import Blueprint, Response, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from omniroute.access.callers import Caller
from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.base.faults import as_refusal
from omniroute.base.limits import MAX_MESSAGE_BYTES
from omniroute.web.guard import Visit

T = TypeVar("T")
_ANY = msgspec.json.Decoder()


def build_app(blueprints: Iterable[Blueprint]) -> QuartTrio:
    app = QuartTrio(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_MESSAGE_BYTES, RESPONSE_TIMEOUT=None, PROVIDE_AUTOMATIC_OPTIONS=False)
    # The guard judges the path as it was sent, so no other spelling may lead to a route.
    app.url_map.merge_slashes = False
    app.url_map.strict_slashes = False
    for blueprint in blueprints:
        app.register_blueprint(blueprint)
    app.register_error_handler(Exception, _render_error)
    return app


def caller() -> Caller:
    return cast(Caller, cast(Any, request.scope)["caller"])


def visit() -> Visit:
    return cast(Visit, cast(Any, request.scope)["visit"])


def paging(*, default: int, most: int) -> tuple[int, int]:
    """The query's `offset` and `limit`, brought within bounds. What is not a number is ignored."""
    offset, limit = request.args.get("offset", 0, type=int), request.args.get("limit", default, type=int)
    return min(max(offset, 0), 2**62), min(max(limit, 1), most)


def page(rows: Sequence[T]) -> Sequence[T]:
    offset, limit = paging(default=len(rows), most=len(rows))
    return rows[offset : offset + limit]


async def body(type: type[T]) -> T:
    return jsonio.convert(jsonio.decode(_ANY, jsonio.checked_text(await raw_body()) or b"{}"), type)


async def raw_body() -> bytes:
    return await request.get_data(cache=False, as_text=False, parse_form_data=False)


def json(value: object, status: int = 200, /, **headers: str) -> Response:
    return Response(jsonio.encode(value), status, headers, content_type="application/json")


def refusal_of(error: Exception) -> Refusal:
    return (
        Refusal(error.code or 500, "http_error", error.name) if isinstance(error, HTTPException) else as_refusal(error)
    )


async def _render_error(error: Exception) -> Response:
    refusal = refusal_of(error)
    shown: object = refusal.message
    if refusal.status == 400 and refusal.code != "wrong_transport":
        details = [{"field": refusal.field, "message": refusal.message}] if refusal.field else []
        shown = {"code": refusal.code, "message": refusal.message, "details": details}
    response = json({"error": shown}, refusal.status)
    if refusal.retry_after_s is not None:
        response.headers["retry-after"] = str(refusal.retry_after_s)
    return response
