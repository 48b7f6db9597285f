"""/api/v1/agents."""

from quart import Blueprint, Response, request

from omniroute.base import jsonio
from omniroute.base.errors import invalid
from omniroute.extensions.cloud.accounts import Credential
from omniroute.extensions.cloud.agents import Action, CloudAgents
from omniroute.extensions.cloud.tasks import Fields, Order, Status
from omniroute.web.rest import body, caller, json, paging


class _Filter(Fields, frozen=True, forbid_unknown_fields=False):
    provider: str | None = None
    status: Status | None = None


def routes(agents: CloudAgents) -> Blueprint:
    api = Blueprint("agents", __name__, url_prefix="/api/v1/agents")

    @api.post("/tasks")
    async def create_task() -> Response:
        return json({"data": await agents.create(await body(Order), caller())}, 201)

    @api.get("/tasks")
    async def list_tasks() -> Response:
        only = jsonio.convert({name: value for name, value in request.args.items() if value}, _Filter)
        return json({"data": await agents.listed(only.provider, only.status, *paging(default=50, most=500))})

    @api.get("/tasks/<id>")
    async def get_task(id: str) -> Response:
        return json({"data": await agents.status(id, caller())})

    @api.post("/tasks/<id>")
    async def act_on_task(id: str) -> Response:
        return json({"success": True, "data": await agents.act(id, await body(Action), caller())})

    @api.delete("/tasks")
    @api.delete("/tasks/<id>")
    async def remove_task(id: str | None = None) -> Response:
        await agents.remove(id or _required("id"), caller(), force=request.args.get("force") == "true")
        return json({"success": True})

    @api.get("/sources")
    async def list_repositories() -> Response:
        return json({"data": await agents.accounts.vendor(_required("provider")).repositories()})

    @api.get("/credentials")
    async def list_credentials() -> Response:
        return json({"data": agents.accounts.credentials()})

    @api.post("/credentials")
    async def set_credential() -> Response:
        return json({"data": await agents.accounts.set(await body(Credential), caller())}, 201)

    @api.get("/health")
    async def check_health() -> Response:
        return json({"providers": await agents.accounts.health()})

    return api


def _required(name: str) -> str:
    if not (value := request.args.get(name)):
        raise invalid(name, "is required in the query")
    return value
