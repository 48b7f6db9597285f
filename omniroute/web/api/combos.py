"""Combos."""

from typing import Annotated

from msgspec import Meta, Struct
from quart import Blueprint, Response

from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combo, Combos, Strategy, describe_combo
from omniroute.web.rest import body, caller, json

Description = Annotated[str, Meta(max_length=2000)]


class NewCombo(Struct):
    name: str
    models: list[str]
    strategy: Strategy = "priority"
    description: Description | None = None


class ComboChanges(Struct, rename="camel"):
    models: list[str] | None = None
    strategy: Strategy | None = None
    description: Description | None = None
    is_active: bool | None = None


def routes(combos: Combos, providers: Providers) -> Blueprint:
    api = Blueprint("combos", __name__, url_prefix="/api")

    def record(combo: Combo) -> dict[str, object]:
        return describe_combo(combo, combos.state, providers.state)

    @api.get("/combos")
    async def list_combos() -> Response:
        rows = [record(combo) for combo in combos.state.by_name.values()]
        return json({"combos": rows, "total": len(rows)})

    @api.post("/combos")
    async def create_combo() -> Response:
        new = await body(NewCombo)
        combo = await combos.create(new.name, new.models, caller(), strategy=new.strategy, description=new.description)
        return json(record(combo), 201)

    @api.get("/combos/<path:id_or_name>")
    async def get_combo(id_or_name: str) -> Response:
        return json(record(combos.state.require(id_or_name)))

    @api.route("/combos/<path:id_or_name>", methods=["PATCH", "PUT"])
    async def edit_combo(id_or_name: str) -> Response:
        given = await body(ComboChanges)
        combo = await combos.edit(
            id_or_name,
            caller(),
            members=given.models,
            strategy=given.strategy,
            description=given.description,
            active=given.is_active,
        )
        return json(record(combo))

    @api.delete("/combos/<path:id_or_name>")
    async def remove_combo(id_or_name: str) -> Response:
        await combos.remove(id_or_name, caller())
        return json({"success": True})

    return api
