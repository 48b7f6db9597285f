"""Providers, their keys and their models."""

from typing import Any

from quart import Blueprint, Response, request

from omniroute.base.turns import in_turns
from omniroute.providers.registry import Providers
from omniroute.providers.roster import Provider, ProviderKey
from omniroute.providers.specs import (
    ModelSpec,
    NodeSpec,
    ProviderChanges,
    ProviderSpec,
    describe_connection,
    describe_model,
    describe_provider,
    name_in_node_id,
)
from omniroute.routing.health import Health
from omniroute.routing.pools import Pools
from omniroute.web.rest import body, caller, json, page


def routes(providers: Providers, health: Health, pools: Pools) -> Blueprint:
    api = Blueprint("providers", __name__, url_prefix="/api")

    def node(provider: Provider) -> dict[str, Any]:
        breaker = health.state.describe_breaker(provider.name, pools.clock())["state"]
        return {**describe_provider(provider, providers.proxy_for(provider)), "breaker": breaker}

    def shown(provider: Provider, key: ProviderKey | None) -> dict[str, Any]:
        key = key or next(iter(provider.keys), None)
        return {"connection": key and describe_connection(provider, key), "node": node(provider)}

    @api.get("/providers")
    async def list_connections() -> Response:
        wanted = [
            each
            for each in providers.state.all()
            if name_in_node_id(request.args.get("provider", each.name)) == each.name
        ]
        rows = [describe_connection(provider, key) for provider in wanted for key in provider.keys]
        return json({"connections": page(rows), "total": len(rows)})

    @api.post("/providers")
    async def add_provider() -> Response:
        provider, key = await providers.add(await body(ProviderSpec), caller())
        # What was known of an earlier provider or key of this name no longer holds.
        await health.reset(provider.name, key.name if len(provider.keys) > 1 else None)
        return json(shown(provider, key), 201)

    @api.get("/providers/<id>")
    async def get_provider(id: str) -> Response:
        return json(shown(*providers.find(id)))

    @api.route("/providers/<id>", methods=["PATCH", "PUT"])
    async def edit_provider(id: str) -> Response:
        await providers.edit(id, changes := await body(ProviderChanges), caller())
        provider, key = providers.find(id)
        if changes.api_key or changes.proxy is not None:
            await health.reset(provider.name, key.name if key else None)
        return json(shown(provider, key))

    @api.delete("/providers/<id>")
    @api.delete("/provider-nodes/<id>")
    async def remove_provider(id: str) -> Response:
        provider, key = providers.find(id)
        await providers.remove(id, caller())
        await health.reset(provider.name, key.name if key else None)
        return json({"message": f"Removed {id}."})

    @api.post("/providers/<id>/reset")
    async def reset_provider(id: str) -> Response:
        return json({"message": await pools.reset(providers.find(id)[0])})

    @api.get("/provider-nodes")
    async def list_nodes() -> Response:
        rows = list(map(node, providers.state.all()))
        return json({"nodes": rows, "total": len(rows)})

    @api.post("/provider-nodes")
    async def add_node() -> Response:
        return json({"node": node(await providers.add_node(await body(NodeSpec), caller()))}, 201)

    @api.get("/models")
    async def list_models() -> Response:
        models = providers.state.models
        return json({"models": await in_turns(lambda target: describe_model(target, models[target]), sorted(models))})

    @api.patch("/models")
    async def declare_model() -> Response:
        spec = await body(ModelSpec)
        return json(describe_model(spec.model, await providers.declare_model(spec, caller())))

    @api.delete("/models/<path:target>")
    async def forget_model(target: str) -> Response:
        await providers.forget_model(target, caller())
        return json({"message": f"Forgot what was set for {target}."})

    return api
