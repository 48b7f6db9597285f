"""The settings of compression, its named pipelines and its savings."""

from typing import Any

import trio
from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.base import jsonio
from omniroute.compression.options import Mode
from omniroute.compression.recipe import Recipe
from omniroute.compression.savings import Savings, Since
from omniroute.compression.settings import CompressionSettings, describe
from omniroute.web.rest import body, caller, json


class _Query(Struct):
    since: Since = "all"


class _Sample(Struct):
    text: str
    command: str | None = None
    mode: Mode = "rtk"


def routes(settings: CompressionSettings, savings: Savings) -> Blueprint:
    api = Blueprint("compression", __name__, url_prefix="/api")

    @api.get("/settings/compression")
    async def get_settings() -> Response:
        return json(describe(settings.state.values))

    @api.route("/settings/compression", methods=["PATCH", "PUT"])
    async def update_settings() -> Response:
        return json(describe(await settings.update(await body(dict[str, Any]), caller())))

    @api.get("/context/analytics")
    async def analytics() -> Response:
        return json(await savings.summary(jsonio.convert(request.args.to_dict(), _Query).since, caller()))

    @api.post("/context/preview")
    async def preview() -> Response:
        sample = await body(_Sample)
        recipe = Recipe.of_mode(sample.mode, settings.state.values, settings.refresh())
        short = await trio.to_thread.run_sync(recipe.any_text, sample.text, sample.command, abandon_on_cancel=True)
        sizes = {"bytesBefore": len(sample.text.encode()), "bytesAfter": len(short.text.encode())}
        return json({"text": short.text, "engine": short.engine, **sizes})

    @api.get("/context/combos")
    async def list_pipelines() -> Response:
        return json({"combos": settings.state.pipelines})

    @api.post("/context/combos")
    async def create_pipeline() -> Response:
        return json(await settings.save_pipeline(None, await body(dict[str, Any]), caller()), 201)

    @api.get("/context/combos/<path:id_or_name>")
    async def get_pipeline(id_or_name: str) -> Response:
        return json(settings.state.require(id_or_name))

    @api.route("/context/combos/<path:id_or_name>", methods=["PATCH", "PUT"])
    async def edit_pipeline(id_or_name: str) -> Response:
        return json(await settings.save_pipeline(id_or_name, await body(dict[str, Any]), caller()))

    @api.delete("/context/combos/<path:id_or_name>")
    async def remove_pipeline(id_or_name: str) -> Response:
        await settings.remove_pipeline(id_or_name, caller())
        return json({"success": True})

    return api
