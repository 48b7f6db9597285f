"""API keys and access tokens."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct
from quart import Blueprint, Response

from omniroute.access.keys import Keys, KeySpec, describe_key
from omniroute.access.scopes import Rank
from omniroute.base import jsonio
from omniroute.base.clock import Clock, moment
from omniroute.base.turns import in_turns
from omniroute.web.rest import body, caller, json, page


class NewToken(Struct, rename="camel", forbid_unknown_fields=True):
    name: str
    scope: Rank = "read"
    expires_in_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None
    expires_at: str | None = None


def routes(keys: Keys, clock: Clock) -> Blueprint:
    api = Blueprint("keys", __name__, url_prefix="/api")

    @api.get("/keys")
    async def list_keys() -> Response:
        found = list(keys.state.by_digest.values())
        return json({"keys": await in_turns(describe_key, page(found)), "total": len(found), "allowKeyReveal": False})

    @api.post("/keys")
    async def create_key() -> Response:
        key, secret = await keys.create(await body(KeySpec), caller())
        return json({**describe_key(key), "key": secret}, 201)

    @api.get("/keys/<path:id_or_name>")
    async def get_key(id_or_name: str) -> Response:
        return json(describe_key(keys.state.require(id_or_name)))

    @api.patch("/keys/<path:id_or_name>")
    async def edit_key(id_or_name: str) -> Response:
        return json({"message": "Changed.", **describe_key(await keys.edit(id_or_name, await body(KeySpec), caller()))})

    @api.delete("/keys/<path:id_or_name>")
    @api.delete("/cli/tokens/<path:id_or_name>")
    async def remove_key(id_or_name: str) -> Response:
        await keys.remove(id_or_name, caller())
        return json({"message": "Revoked."})

    @api.get("/cli/tokens")
    async def list_tokens() -> Response:
        return json({"tokens": [describe_key(key) for key in keys.state.by_digest.values() if key.is_token]})

    @api.post("/cli/tokens")
    async def create_token() -> Response:
        new = await body(NewToken)
        end = moment(clock()) + timedelta(new.expires_in_days) if new.expires_in_days else new.expires_at
        spec = jsonio.convert({"name": new.name, **({"expiresAt": end} if end else {})}, KeySpec)
        key, secret = await keys.create(spec, caller(), rank=new.scope)
        return json({**describe_key(key), "key": secret, "token": secret, "scope": new.scope}, 201)

    return api
