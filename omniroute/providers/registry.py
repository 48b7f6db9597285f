"""The actor that owns the roster, and the operations that change it."""

import logging
import re
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from attrs import evolve

from eventlog import EventLog, SideWrite
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.folder import OWN_KEY_PREFIXES
from omniroute.base.keeper import Keeper
from omniroute.providers.addresses import as_root, checked_key, checked_proxy, checked_url, kind_at
from omniroute.providers.presets import PRESETS, preset_for_host, preset_named
from omniroute.providers.roster import (
    FIRST_KEY,
    ROSTER,
    EnvironmentSeen,
    ModelDeclared,
    ModelFacts,
    ModelForgotten,
    Provider,
    ProviderKey,
    ProviderRemoved,
    ProviderSaved,
    Roster,
)
from omniroute.providers.specs import ModelSpec, NodeSpec, ProviderChanges, ProviderSpec, name_in_node_id
from omniroute.wire.kinds import Kind
from omniroute.wire.prompt import given

logger = logging.getLogger(__name__)

RESERVED_NAMES = ("combo", "auto")
MAX_KEYS = 100
MAX_PROVIDERS = 1000
MAX_MODELS = 20_000
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_MODEL = re.compile(r"[^\x00-\x20\x7f](?:[^\x00-\x1f\x7f]{0,198}[^\x00-\x20\x7f])?")
_KEY_HEADERS: dict[Kind, str | None] = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


class Providers(Keeper[Roster]):
    """An id is a provider's name, or `provider:name` for one of its keys."""

    def __init__(self, log: EventLog, vault: Vault, own_port: int) -> None:
        super().__init__(log, ROSTER, sync=True)
        self._vault = vault
        self._own_port = own_port

    async def add(self, spec: ProviderSpec, caller: Caller) -> tuple[Provider, ProviderKey]:
        def build(roster: Roster, sealed: list[SideWrite]) -> Provider:
            base_url = spec.base_url or (spec.provider_specific_data or {}).get("baseUrl")
            if spec.provider is None:
                _check_free(roster, spec.name, replace=spec.replace)
                provider, key_name = self.blank(spec.name, spec.preset, spec.kind, base_url), FIRST_KEY
            else:
                if (name := name_in_node_id(spec.provider)) != spec.provider:
                    require_provider(roster, name)
                provider = _stored(roster, name) if roster.get(name) else self.blank(name, None, spec.kind, base_url)
                if (
                    base_url
                    and self.blank(name, provider.preset_name, provider.kind, base_url).base_url != provider.base_url
                ):
                    raise invalid("baseUrl", f"is not that of {name}. Add a provider with another name")
                key_name = new_key_name(provider, spec.name)
                if not spec.api_key and provider.preset.key_variable:
                    raise invalid("apiKey", "is required")
            provider = evolve(provider, keys=(*provider.keys, ProviderKey(key_name, None)))
            return self.changed(provider, key_name, spec, sealed)

        provider = await self._save(build, caller)
        return provider, provider.keys[-1]

    async def add_node(self, spec: NodeSpec, caller: Caller) -> Provider:
        def build(roster: Roster, sealed: list[SideWrite]) -> Provider:
            _check_free(roster, spec.prefix, replace=False)
            return self.blank(spec.prefix, None, spec.kind, spec.base_url)

        return await self._save(build, caller)

    async def edit(self, id: str, changes: ProviderChanges, caller: Caller) -> Provider:
        def build(roster: Roster, sealed: list[SideWrite]) -> Provider:
            provider, key = self.find(id, roster)
            if (changes.provider_specific_data or {}).get("baseUrl", provider.base_url) != provider.base_url:
                raise invalid("baseUrl", "cannot change under a stored key. Add the provider again with --replace")
            if key is None and changes.concerns_a_key and len(provider.keys) != 1:
                raise invalid(
                    None, f"{provider.name} has {len(provider.keys)} keys. Name one, as {provider.name}:NAME."
                )
            key_name = key.name if key else provider.keys[0].name if changes.concerns_a_key else ""
            return self.changed(_stored(roster, provider.name), key_name, changes, sealed)

        return await self._save(build, caller)

    async def remove(self, id: str, caller: Caller) -> None:
        def decide(roster: Roster) -> list[object]:
            found, key = self.find(id, roster)
            old = _stored(roster, found.name)
            new = evolve(old, keys=tuple(each for each in old.keys if each != key)) if key else None
            return [
                ProviderSaved(new, caller.id) if new else ProviderRemoved(old.name, caller.id),
                *erasures(old, new),
            ]

        await self.change(decide)

    def find(self, id: str, roster: Roster | None = None) -> tuple[Provider, ProviderKey | None]:
        name, colon, key_name = id.partition(":")
        provider = require_provider(roster or self.state, name_in_node_id(name))
        if colon and not provider.key(key_name):
            raise not_found(f"{provider.name} has no key named {quoted(key_name)}. See `omniroute providers keys`.")
        return provider, provider.key(key_name)

    async def declare_model(self, spec: ModelSpec, caller: Caller) -> ModelFacts:
        provider, model = split_target(spec.model, field="model")
        target = f"{provider}/{model}"

        def decide(roster: Roster) -> list[object]:
            require_provider(roster, provider)
            check_room(roster.models, target, MAX_MODELS, "models")
            return [ModelDeclared(target, spec.over(roster.facts(provider, model)), caller.id)]

        return (await self.change(decide)).models[target]

    async def forget_model(self, target: str, caller: Caller) -> None:
        def decide(roster: Roster) -> list[object]:
            if target not in roster.models:
                raise not_found(f"Nothing is set for {quoted(target)}.")
            return [ModelForgotten(target, caller.id)]

        await self.change(decide)

    async def adopt_environment(self, environ: Mapping[str, str]) -> None:
        """Offer a provider for each vendor key in the environment, for this run only."""
        found: dict[str, Provider] = {}
        for name, preset in PRESETS.items():
            key = environ.get(preset.key_variable or "", "").strip()
            if not key or key.startswith(OWN_KEY_PREFIXES):
                continue
            try:
                # A key that is meant for another host must not go to the vendor's.
                provider = self.blank(name, name, preset.kind, environ.get(preset.url_variable or ""))
                self._vault.hold(f"environment/{name}", checked_key(key))
            except Refusal as refusal:
                logger.warning("%s is not used (%s)", preset.key_variable, refusal.message)
                continue
            keys = (ProviderKey(FIRST_KEY, f"environment/{name}"),)
            found[name] = evolve(provider, keys=keys, key_variable=preset.key_variable)
        await self.change(lambda roster: [] if roster.from_environment == found else [EnvironmentSeen(found)])

    def headers_for(self, provider: Provider, key: ProviderKey | None) -> dict[str, str]:
        """Keys travel in headers, never in a URL."""
        headers = {"anthropic-version": "2023-06-01"} if provider.kind == "anthropic" else {}
        if key and key.secret_id:
            name, secret = (
                _KEY_HEADERS.get(provider.kind, provider.preset.key_header),
                self._vault.reveal(key.secret_id),
            )
            headers[name or "authorization"] = secret if name else f"Bearer {secret}"
        return headers

    def proxy_for(self, provider: Provider) -> str | None:
        return provider.proxy_id and self._vault.reveal(provider.proxy_id)

    async def _save(self, build: Callable[[Roster, list[SideWrite]], Provider], caller: Caller) -> Provider:
        built: list[Provider] = []

        def decide(roster: Roster) -> list[object]:
            sealed: list[SideWrite] = []
            built.append(new := build(roster, sealed))
            return [ProviderSaved(new, caller.id), *sealed, *erasures(roster.stored.get(new.name), new)]

        await self.change(decide)
        return built[0]

    def blank(self, name: str, preset_name: str | None, kind: Kind | None, base_url: object) -> Provider:
        if not _NAME.fullmatch(name) or name in RESERVED_NAMES or name_in_node_id(name) != name:
            raise invalid("name", "must be 1 to 64 ASCII letters, digits, '_', '.' or '-', and not 'combo' or 'auto'")
        if preset_name and preset_name not in PRESETS:
            raise invalid("preset", f"must be one of {', '.join(PRESETS)}")
        preset_name = preset_name or (name if name in PRESETS else None)
        if not (base_url := base_url or preset_named(preset_name).base_url):
            known = ", ".join(name for name, preset in PRESETS.items() if preset.base_url)
            raise invalid("baseUrl", f"is required, since {quoted(name)} is none of {known}")
        url = checked_url(str(base_url), self._own_port)
        preset_name = preset_name or preset_for_host(urlsplit(url).hostname or "")
        kind = kind or kind_at(url, preset_named(preset_name).kind)
        return Provider(name, kind, as_root(url, kind, preset_name), preset_name, ())

    def changed(self, provider: Provider, key_name: str, changes: ProviderChanges, sealed: list[SideWrite]) -> Provider:
        def seal(secret: str) -> str:
            sealed.append(self._vault.seal(secret))
            return sealed[-1].key

        if changes.proxy is not None:
            provider = evolve(
                provider, proxy_id=seal(checked_proxy(changes.proxy, provider.base_url)) if changes.proxy else None
            )
        if changes.max_concurrent is not None:
            provider = evolve(provider, max_concurrent=changes.max_concurrent or None)
        if model := changes.default_model:
            model = split_target(f"{provider.name}/{model.removeprefix(f'{provider.name}/')}", field="defaultModel")[1]
        own = given(label=changes.name, priority=changes.priority, active=changes.is_active, default_model=model)
        own |= {"secret_id": seal(checked_key(changes.api_key))} if changes.api_key else {}
        keys = tuple(evolve(key, **own) if key.name == key_name else key for key in provider.keys)
        return evolve(provider, keys=keys, timeouts=changes.timeouts_over(provider.timeouts))


def require_provider(roster: Roster, name: str) -> Provider:
    if (provider := roster.get(name)) is None:
        raise not_found(f"No provider is named {quoted(name)}. See `omniroute providers list`.")
    return provider


def split_target(target: str, *, field: str) -> tuple[str, str]:
    provider, _, model = target.strip().partition("/")
    if not _NAME.fullmatch(provider) or not _MODEL.fullmatch(model):
        raise invalid(field, f"{quoted(target)} is not PROVIDER/MODEL")
    return provider, model


def _stored(roster: Roster, name: str) -> Provider:
    if variable := (provider := require_provider(roster, name)).key_variable:
        cure = f"Unset that and restart the daemon, or store it with `omniroute providers add {name}`"
        raise invalid(None, f"{name} comes from {variable}. {cure}.")
    return provider


def check_room(known: Mapping[str, object], name: str, most: int, what: str) -> None:
    if name not in known and len(known) >= most:
        raise invalid(None, f"There are {most:,} {what} already, which is the limit.")


def _check_free(roster: Roster, name: str, *, replace: bool) -> None:
    check_room(roster.stored, name, MAX_PROVIDERS, "providers")
    if name in roster.stored and not replace:
        message = f"A provider named {quoted(name)} exists. Use `providers edit`, `providers add-key` or --replace."
        raise Refusal(409, "name_taken", message, field="name")


def new_key_name(provider: Provider, label: str) -> str:
    name = re.sub(r"[^a-z0-9_.]+", "-", label.lower()).strip("-")[:40] or f"key{len(provider.keys) + 1}"
    if provider.key(name):
        raise Refusal(409, "name_taken", f"{provider.name}:{name} exists already.", field="name")
    if len(provider.keys) >= MAX_KEYS:
        raise invalid(None, f"{provider.name} has {MAX_KEYS} keys already, which is the limit.")
    return name


def erasures(old: Provider | None, new: Provider | None) -> list[SideWrite]:
    unused = (old.secret_ids() if old else set()) - (new.secret_ids() if new else set())
    return [SideWrite(secret_id, None) for secret_id in unused]
