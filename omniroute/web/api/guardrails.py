"""The guardrails' settings, what they have found, and a way to try them."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from quart import Blueprint, Response

from eventlog import EventLog
from omniroute.gateway.guardrails.rails import try_text
from omniroute.gateway.guardrails.settings import GuardrailSettings
from omniroute.routing import violations
from omniroute.web.rest import body, caller, json, paging


class _Trial(Struct):
    text: Annotated[str, Meta(max_length=4 << 20)]


def routes(settings: GuardrailSettings, log: EventLog) -> Blueprint:
    api = Blueprint("guardrails", __name__, url_prefix="/api")

    @api.get("/guardrails")
    async def get_settings() -> Response:
        return json(settings.state)

    @api.patch("/guardrails")
    async def update_settings() -> Response:
        return json(await settings.update(await body(dict[str, Any]), caller()))

    @api.get("/guardrails/violations")
    async def list_violations() -> Response:
        return json({"violations": await violations.latest(log, caller(), *paging(default=50, most=1000))})

    @api.post("/guardrails/test")
    async def test() -> Response:
        return json(await try_text((await body(_Trial)).text))

    return api
