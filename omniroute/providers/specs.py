"""Providers, their keys and their models, as the API takes and shows them. What a change leaves out stays as it was."""

from typing import Annotated, Any, Literal

from attrs import asdict, astuple, evolve, fields_dict
from msgspec import UNSET, Meta, Struct, UnsetType, field

from omniroute.base.money import to_nano_usd, to_usd
from omniroute.providers.roster import ModelFacts, Provider, ProviderKey, Task, Timeouts
from omniroute.wire.kinds import Kind

Seconds = Annotated[float, Meta(ge=0, le=3600)]
"""0 restores the default."""
Price = Annotated[float, Meta(ge=0, le=100_000)]
Tokens = Annotated[int, Meta(gt=0, le=10**9)]
Label = Annotated[str, Meta(min_length=1, max_length=200)]
NODE_PREFIXES: dict[Kind, str] = {
    "openai": "openai-compatible-chat-",
    "responses": "openai-compatible-responses-",
    "anthropic": "anthropic-compatible-",
    "gemini": "gemini-compatible-",
}


class _WithTimeouts(Struct, rename="camel", kw_only=True):
    connect_timeout: Seconds | None = None
    first_output_timeout: Seconds | None = None
    idle_timeout: Seconds | None = None

    def timeouts_over(self, old: Timeouts) -> Timeouts:
        given = self.connect_timeout, self.first_output_timeout, self.idle_timeout
        return Timeouts(*(was if new is None else new or None for new, was in zip(given, astuple(old), strict=True)))


class ProviderChanges(_WithTimeouts, kw_only=True):
    """The first three are the provider's. The others are one key's."""

    max_concurrent: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    proxy: Annotated[str, Meta(max_length=2000)] | None = None
    provider_specific_data: dict[str, Any] | None = None
    name: Label | None = None
    api_key: str | None = None
    priority: Annotated[int, Meta(ge=1, le=100)] | None = None
    is_active: bool | None = None
    default_model: str | None = None

    @property
    def concerns_a_key(self) -> bool:
        return any(
            each is not None for each in (self.name, self.api_key, self.priority, self.is_active, self.default_model)
        )


class ProviderSpec(ProviderChanges, kw_only=True):
    """With `provider`, it adds a key called `name` to that one. Without, it adds a provider called `name`."""

    name: Label
    provider: str | None = None
    preset: str | None = None
    kind: Kind | None = None
    base_url: str | None = None
    replace: bool = False


class NodeSpec(Struct, rename="camel"):
    """A provider with no key yet."""

    prefix: str
    base_url: str
    type: Literal["openai-compatible", "anthropic-compatible"] = "openai-compatible"
    api_type: Literal["chat", "responses", "embeddings"] = "chat"
    chat_path: Literal["", "/chat/completions", "/responses", "/messages"] | None = None
    models_path: Literal["", "/models"] | None = None

    @property
    def kind(self) -> Kind:
        return (
            "anthropic"
            if self.type == "anthropic-compatible"
            else "responses"
            if self.api_type == "responses"
            else "openai"
        )


class ModelSpec(_WithTimeouts, kw_only=True, forbid_unknown_fields=True):
    """Prices are dollars for a million tokens. `null` makes a fact unknown again."""

    model: str
    input_price: Price | UnsetType | None = UNSET
    output_price: Price | UnsetType | None = UNSET
    cached_price: Price | UnsetType | None = UNSET
    cache_write_price: Price | UnsetType | None = UNSET
    context_tokens: Tokens | UnsetType | None = field(default=UNSET, name="context")
    output_tokens: Tokens | UnsetType | None = field(default=UNSET, name="maxOutput")
    vision: bool | UnsetType | None = UNSET
    tools: bool | UnsetType | None = UNSET
    good_at: tuple[Task, ...] | UnsetType = UNSET

    def over(self, old: ModelFacts) -> ModelFacts:
        given = {name: value for name in fields_dict(ModelFacts) if (value := getattr(self, name, UNSET)) is not UNSET}
        given |= {name: to_nano_usd(usd) for name, usd in given.items() if name.endswith("_price") and usd is not None}
        return evolve(old, **given, timeouts=self.timeouts_over(old.timeouts))


def name_in_node_id(id: str) -> str:
    return next((id.removeprefix(prefix) for prefix in NODE_PREFIXES.values() if id.startswith(prefix)), id)


def describe_provider(provider: Provider, proxy: str | None) -> dict[str, Any]:
    return {
        "id": NODE_PREFIXES[provider.kind] + provider.name,
        "name": provider.name,
        "prefix": provider.name,
        "preset": provider.preset_name,
        "kind": provider.kind,
        "type": NODE_PREFIXES[provider.kind].partition("-")[0] + "-compatible",
        "apiType": "responses" if provider.kind == "responses" else "chat",
        "baseUrl": provider.base_url,
        "keys": [key.name for key in provider.keys if key.secret_id],
        "keyVariable": provider.key_variable,
        "maxConcurrent": provider.max_concurrent,
        "proxy": proxy and proxy.rpartition("@")[2],
        **_describe_timeouts(provider.timeouts),
    }


def describe_connection(provider: Provider, key: ProviderKey) -> dict[str, Any]:
    return {
        "id": f"{provider.name}:{key.name}",
        "provider": provider.name,
        "name": key.label or key.name,
        "authType": "apikey",
        "priority": key.priority,
        "isActive": key.active,
        "testStatus": None,
        "defaultModel": key.default_model,
        "apiKey": "****" if key.secret_id else None,
        "kind": provider.kind,
        "baseUrl": provider.base_url,
    }


def describe_model(target: str, facts: ModelFacts) -> dict[str, Any]:
    return {
        "model": target,
        "inputPrice": to_usd(facts.input_price),
        "outputPrice": to_usd(facts.output_price),
        "cachedPrice": to_usd(facts.cached_price),
        "cacheWritePrice": to_usd(facts.cache_write_price),
        "context": facts.context_tokens,
        "maxOutput": facts.output_tokens,
        "vision": facts.vision,
        "tools": facts.tools,
        "goodAt": facts.good_at,
        **_describe_timeouts(facts.timeouts),
    }


def _describe_timeouts(timeouts: Timeouts) -> dict[str, float | None]:
    return dict(zip(("connectTimeout", "firstOutputTimeout", "idleTimeout"), asdict(timeouts).values(), strict=True))
