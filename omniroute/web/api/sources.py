"""The settings of the context sources."""

from typing import Any

from quart import Blueprint, Response

from omniroute.context.hub import SourceHub
from omniroute.context.options import KINDS
from omniroute.web.rest import body, caller, json


def routes(hub: SourceHub) -> Blueprint:
    api = Blueprint("sources", __name__, url_prefix="/api/settings")

    @api.get("/sources")
    async def list_sources() -> Response:
        return json({"sources": list(map(hub.describe, KINDS))})

    @api.get("/<name>")
    async def get_source(name: str) -> Response:
        return json(hub.describe(name))

    @api.route("/<name>", methods=["POST", "PATCH", "PUT"])
    async def set_source(name: str) -> Response:
        await hub.set(name, await body(dict[str, Any]), caller())
        return json(hub.describe(name) | {"message": f"{name} is set up."})

    @api.delete("/<name>")
    async def remove_source(name: str) -> Response:
        await hub.remove(name, caller())
        return json(hub.describe(name) | {"message": f"The settings of {name} are removed."})

    return api
