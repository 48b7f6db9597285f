"""Approvals, and the owner's skills. The other extensions' routes are gathered here."""

from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.extensions.hub import Extensions
from omniroute.web.api import agents, gamification, guides
from omniroute.web.rest import body, caller, json


class _NewSkill(Struct, rename="camel", forbid_unknown_fields=True):
    path: str
    api_key_id: str | None = None


def routes(extensions: Extensions) -> Blueprint:
    api, skills = Blueprint("extensions", __name__), extensions.skills
    for each in (agents.routes(extensions.cloud), gamification.routes(extensions.game), guides.routes()):
        api.register_blueprint(each)

    @api.get("/api/approvals")
    async def list_approvals() -> Response:
        return json({"approvals": [each.describe() for each in extensions.approvals.state.submissions.values()]})

    @api.post("/api/approvals/<sha256>")
    async def approve(sha256: str) -> Response:
        return json({"approvals": [each.describe() for each in await extensions.approve(sha256, caller())]})

    @api.delete("/api/approvals/<sha256>")
    async def revoke(sha256: str) -> Response:
        return json({"revoked": [each.subject for each in await extensions.revoke(sha256, caller())]})

    @api.get("/api/plugins")
    async def list_plugins() -> Response:
        return json({"plugins": extensions.plugins.describe_all()})

    @api.post("/api/skills")
    async def add_skill() -> Response:
        new = await body(_NewSkill)
        return json(skills.describe(await skills.add(skills.holder(caller(), new.api_key_id), new.path, caller())), 201)

    @api.delete("/api/skills/<wanted>")
    async def remove_skill(wanted: str) -> Response:
        removed = await skills.remove(skills.holder(caller(), request.args.get("apiKeyId")), wanted, caller())
        return json({"removed": removed.label})

    return api
