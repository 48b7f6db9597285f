"""Cost, budgets, and looking back at routing."""

from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.access.callers import OWNER
from omniroute.access.keys import Keys
from omniroute.base import jsonio
from omniroute.base.clock import Clock, read_time
from omniroute.base.errors import invalid
from omniroute.routing.explain import Explainer
from omniroute.routing.whatif import Policy, Replayer
from omniroute.spend.budgets import Budgets
from omniroute.spend.reports import Grouping, Reports
from omniroute.web.rest import body, caller, json


class _Query(Struct):
    since: str = "30d"
    by: Grouping = "model"


def routes(
    reports: Reports, budgets: Budgets, keys: Keys, explainer: Explainer, replayer: Replayer, clock: Clock
) -> Blueprint:
    api = Blueprint("spend", __name__, url_prefix="/api")

    def time_in(field: str, text: str) -> int:
        try:
            return read_time(text, clock())
        except ValueError:
            raise invalid(field, "must be like 7d, 90min, 14:30, 2030-01-31 or 2030-01-31T14:30Z") from None

    @api.get("/usage")
    async def usage() -> Response:
        query = jsonio.convert(request.args.to_dict(), _Query)
        return json(await reports.table(time_in("since", query.since), query.by, caller()))

    @api.get("/budgets")
    async def list_budgets() -> Response:
        return json({"budgets": await reports.every_standing(OWNER)})

    @api.delete("/budgets/guards/<path:id_or_name>")
    async def clear_guard(id_or_name: str) -> Response:
        await budgets.clear_guard(
            OWNER.id if id_or_name == OWNER.id else keys.state.require(id_or_name).caller.id, caller()
        )
        return json({"message": "There is no guard now."})

    @api.post("/replay")
    async def replay() -> Response:
        policy = await body(Policy)
        return json(await replayer.replay(policy, time_in("since", policy.since), caller()))

    @api.get("/history")
    async def history() -> Response:
        if (at_ms := time_in("at", request.args.get("at", ""))) > clock():
            raise invalid("at", "lies in the future")
        return json(await explainer.state_at(at_ms))

    return api
