"""The state that says which providers exist and what the owner has said about their models."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, assert_never
from urllib.parse import urlsplit

from attrs import Factory, evolve, frozen

from eventlog import Fold, event
from omniroute.base.keeper import without
from omniroute.base.loopback import is_loopback
from omniroute.providers.presets import Preset, preset_named
from omniroute.wire.kinds import Kind

Task = Literal["coding", "review", "planning", "analysis", "debugging", "documentation"]


@frozen
class Timeouts:
    """`None` leaves it to the provider's value, and then to the default."""

    connect_s: float | None = None
    first_output_s: float | None = None
    idle_s: float | None = None


FIRST_KEY = "default"


@frozen
class ProviderKey:
    """One account at a provider. The API calls it a connection, with the id `provider:name`."""

    name: str
    secret_id: str | None
    label: str | None = None
    priority: int = 1
    """Lower goes first."""
    active: bool = True
    default_model: str | None = None


@frozen
class Provider:
    name: str
    kind: Kind
    base_url: str
    preset_name: str | None
    keys: tuple[ProviderKey, ...]
    key_variable: str | None = None
    """Set if the provider exists only because the daemon's environment has this variable."""
    timeouts: Timeouts = Timeouts()
    max_concurrent: int | None = None
    """For each key."""
    proxy_id: str | None = None
    """The proxy's URL is kept as a secret, since it may hold a password."""

    def usable_keys(self) -> list[ProviderKey]:
        return sorted((key for key in self.keys if key.active), key=lambda key: key.priority)

    def key(self, name: str) -> ProviderKey | None:
        return next((key for key in self.keys if key.name == name), None)

    def secret_ids(self) -> set[str]:
        return {each for each in (self.proxy_id, *(key.secret_id for key in self.keys)) if each}

    @property
    def preset(self) -> Preset:
        return preset_named(self.preset_name)

    def url(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return base + path + ("&" if mark and "?" in path else mark) + query

    def kind_for(self, format: str) -> Kind:
        """A vendor with both OpenAI formats gets Responses, which loses less, unless the caller speaks Chat."""
        both = self.kind == "openai" and self.preset.has_responses and self.base_url == self.preset.base_url
        return "responses" if both and format in ("responses", "anthropic") else self.kind

    @property
    def is_free(self) -> bool:
        return self.preset.self_hosted and is_loopback(urlsplit(self.base_url).hostname)


@frozen
class ModelFacts:
    """What the owner declared. Prices are in billionths of a dollar for a million tokens."""

    input_price: int | None = None
    output_price: int | None = None
    cached_price: int | None = None
    cache_write_price: int | None = None
    context_tokens: int | None = None
    output_tokens: int | None = None
    vision: bool | None = None
    tools: bool | None = None
    good_at: tuple[Task, ...] = ()
    timeouts: Timeouts = Timeouts()


NOTHING_DECLARED = ModelFacts()


@frozen
class Roster:
    stored: Mapping[str, Provider] = Factory(dict)
    from_environment: Mapping[str, Provider] = Factory(dict)
    models: Mapping[str, ModelFacts] = Factory(dict)
    """By `provider/model`."""

    def get(self, name: str) -> Provider | None:
        return self.stored.get(name) or self.from_environment.get(name)

    def all(self) -> list[Provider]:
        return [provider for _, provider in sorted({**self.from_environment, **self.stored}.items())]

    @cached_property
    def uses_price_list(self) -> bool:
        return any(provider.preset.price_list for provider in self.all())

    def facts(self, provider: str, model: str) -> ModelFacts:
        return self.models.get(f"{provider}/{model}", NOTHING_DECLARED)


@event("providers", "saved", topic="provider.name")
@frozen
class ProviderSaved:
    provider: Provider
    by: str


@event("providers", "removed", topic="name")
@frozen
class ProviderRemoved:
    name: str
    by: str


@event("providers", "environment_seen")
@frozen
class EnvironmentSeen:
    """Which providers the environment supplied at a start, without their keys, so that routes replay."""

    providers: Mapping[str, Provider]


@event("providers", "model_declared", topic="target")
@frozen
class ModelDeclared:
    target: str
    facts: ModelFacts
    by: str


@event("providers", "model_forgotten", topic="target")
@frozen
class ModelForgotten:
    target: str
    by: str


RosterEvent = ProviderSaved | ProviderRemoved | EnvironmentSeen | ModelDeclared | ModelForgotten
EVENTS = RosterEvent.__args__


def _fold(roster: Roster, happened: RosterEvent) -> Roster:
    match happened:
        case ProviderSaved(provider):
            return evolve(roster, stored={**roster.stored, provider.name: provider})
        case ProviderRemoved(name):
            return evolve(roster, stored=without(roster.stored, name))
        case EnvironmentSeen(providers):
            return evolve(roster, from_environment=providers)
        case ModelDeclared(target, facts):
            return evolve(roster, models={**roster.models, target: facts})
        case ModelForgotten(target):
            return evolve(roster, models=without(roster.models, target))
        case _:
            assert_never(happened)


ROSTER = Fold("providers", Roster(), _fold)
