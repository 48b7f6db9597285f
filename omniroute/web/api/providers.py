"""Providers and their models."""

from quart import Blueprint, Response

from omniroute.providers.registry import (
    ModelSpec,
    Providers,
    ProviderSpec,
    describe_model,
    describe_provider,
    require_provider,
)
from omniroute.routing.health import Health
from omniroute.web.rest import body, caller, json


def routes(providers: Providers, health: Health) -> Blueprint:
    api = Blueprint("providers", __name__, url_prefix="/api")

    @api.get("/providers")
    async def list_providers() -> Response:
        rows = [
            {**describe_provider(provider), "breaker": health.describe_breaker(provider.name)["state"]}
            for provider in providers.state.all()
        ]
        return json({"connections": rows, "total": len(rows)})

    @api.post("/providers")
    async def add_provider() -> Response:
        provider = await providers.add(await body(ProviderSpec), caller())
        await health.reset(provider.name)  # What was known of an earlier provider of this name no longer holds.
        return json({"connection": describe_provider(provider)}, 201)

    @api.delete("/providers/<name>")
    async def remove_provider(name: str) -> Response:
        await providers.remove(name, caller())
        await health.reset(name)
        return json({"message": f"Removed {name}."})

    @api.post("/providers/<name>/reset")
    async def reset_provider(name: str) -> Response:
        await health.reset(require_provider(providers.state, name).name)
        return json({"message": f"Closed the breaker and ended the rests of {name}."})

    @api.get("/models")
    async def list_models() -> Response:
        return json({"models": [describe_model(*entry) for entry in sorted(providers.state.models.items())]})

    @api.patch("/models")
    async def declare_model() -> Response:
        spec = await body(ModelSpec)
        return json(describe_model(spec.model, await providers.declare_model(spec, caller())))

    @api.delete("/models/<path:target>")
    async def forget_model(target: str) -> Response:
        await providers.forget_model(target, caller())
        return json({"message": f"Forgot what was set for {target}."})

    return api
