"""The Agent Skills catalog."""

from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.base import jsonio
from omniroute.extensions.guides import catalog
from omniroute.web.rest import json


class _Filter(Struct):
    category: catalog.Category | None = None
    area: str | None = None


def routes() -> Blueprint:
    api = Blueprint("guides", __name__, url_prefix="/api")

    @api.get("/agent-skills")
    async def list_guides() -> Response:
        wanted = jsonio.convert({name: value for name, value in request.args.items() if value}, _Filter)
        return json(catalog.listing(wanted.category, wanted.area))

    @api.get("/agent-skills/<id>")
    async def get_guide(id: str) -> Response:
        return json(catalog.guide(id))

    @api.get("/agent-skills/<id>/raw")
    async def get_text(id: str) -> Response:
        return Response(catalog.text(id), content_type="text/markdown; charset=utf-8")

    return api
