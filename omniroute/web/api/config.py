"""The set-up as one document, and its changes."""

from quart import Blueprint, Response, request

from omniroute.setup.document import Application
from omniroute.setup.service import Setup
from omniroute.web.rest import body, caller, json, paging


def routes(setup: Setup) -> Blueprint:
    api = Blueprint("config", __name__, url_prefix="/api")

    @api.get("/config")
    async def export() -> Response:
        return json({"document": await setup.export()})

    @api.post("/config")
    async def apply() -> Response:
        return json(await setup.apply(await body(Application), caller()))

    @api.get("/changes")
    async def list_changes() -> Response:
        return json(await setup.changes(request.args.get("before", type=int), paging(default=30, most=200)[1]))

    @api.post("/changes/<int:position>/undo")
    async def undo(position: int) -> Response:
        return json({"message": await setup.undo(position, caller())})

    return api
