"""Combos."""

from functools import partial

from quart import Blueprint, Response

from omniroute.base.errors import Refusal
from omniroute.base.turns import in_turns
from omniroute.providers.registry import Providers
from omniroute.routing.book import Combo, describe_combo
from omniroute.routing.combos import Combos, ComboSpec
from omniroute.web.rest import body, caller, json, page

_CODES = {
    "invalid_json": "COMBO_001",
    "invalid_request": "COMBO_002",
    "name_taken": "COMBO_004",
    "cycle": "COMBO_005",
    "not_found": "COMBO_007",
}


def routes(combos: Combos, providers: Providers) -> Blueprint:
    api = Blueprint("combos", __name__, url_prefix="/api")

    def record(combo: Combo, spec: ComboSpec | None = None) -> dict[str, object]:
        found = describe_combo(combo, combos.state, providers.state)
        if spec and (unused := spec.unused()):
            found["warning"] = f"Not options, and not stored: {', '.join(unused)}. {found.get('warning', '')}".strip()
        return found

    @api.errorhandler(Refusal)
    async def refuse(refusal: Refusal) -> Response:
        details = [{"field": refusal.field, "message": refusal.message}] if refusal.field else []
        error = {"code": _CODES.get(refusal.code, refusal.code), "message": refusal.message, "category": "COMBO"}
        return json({"error": {**error, "details": details}}, refusal.status)

    @api.get("/combos")
    async def list_combos() -> Response:
        found = list(combos.state.by_name.values())
        rows = await in_turns(partial(describe_combo, book=combos.state, roster=providers.state), page(found))
        return json({"combos": rows, "total": len(found)})

    @api.post("/combos")
    async def create_combo() -> Response:
        spec = await body(ComboSpec)
        return json(record(await combos.create(spec, caller()), spec), 201)

    @api.get("/combos/<path:id_or_name>")
    async def get_combo(id_or_name: str) -> Response:
        return json(record(combos.state.require(id_or_name)))

    @api.route("/combos/<path:id_or_name>", methods=["PATCH", "PUT"])
    async def edit_combo(id_or_name: str) -> Response:
        spec = await body(ComboSpec)
        return json(record(await combos.edit(id_or_name, spec, caller()), spec))

    @api.delete("/combos/<path:id_or_name>")
    async def remove_combo(id_or_name: str) -> Response:
        await combos.remove(id_or_name, caller())
        return json({"success": True})

    return api
