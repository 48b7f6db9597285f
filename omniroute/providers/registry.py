"""The actor that owns the roster, and the operations that change it."""

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from attrs import asdict, evolve
from msgspec import Meta, Struct

from eventlog import EventLog, SideWrite
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.folder import OWN_KEY_PREFIXES
from omniroute.base.keeper import Keeper
from omniroute.base.loopback import is_loopback
from omniroute.base.money import to_nano_usd, to_usd
from omniroute.providers.presets import PRESETS, preset_for_host, preset_named
from omniroute.providers.roster import (
    ROSTER,
    EnvironmentSeen,
    ModelDeclared,
    ModelFacts,
    ModelForgotten,
    Provider,
    ProviderRemoved,
    ProviderSaved,
    Roster,
    Timeouts,
)
from omniroute.wire.kinds import Kind

logger = logging.getLogger(__name__)

RESERVED_NAMES = ("combo", "auto")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_PRINTABLE_ASCII = re.compile(r"[!-~]{1,4096}")
_MODEL = re.compile(r"[^\x00-\x20\x7f](?:[^\x00-\x1f\x7f]{0,198}[^\x00-\x20\x7f])?")
_ENDPOINT = re.compile(r"/(chat/completions|responses|messages)$")
_KEY_HEADERS: dict[Kind, str | None] = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}

Seconds = Annotated[float, Meta(gt=0, le=3600)]
Price = Annotated[float, Meta(ge=0, le=100_000)]


class _WithTimeouts(Struct, rename="camel", kw_only=True):
    connect_timeout: Seconds | None = None
    first_output_timeout: Seconds | None = None
    idle_timeout: Seconds | None = None

    def timeouts_over(self, old: Timeouts) -> Timeouts:
        return Timeouts(
            self.connect_timeout or old.connect_s,
            self.first_output_timeout or old.first_output_s,
            self.idle_timeout or old.idle_s,
        )


class ProviderSpec(_WithTimeouts, kw_only=True):
    name: str
    preset: str | None = None
    provider: str | None = None
    """Another name for `preset`."""
    kind: Kind | None = None
    base_url: str | None = None
    api_key: str | None = None
    replace: bool = False


class ModelSpec(_WithTimeouts, kw_only=True):
    """What is left out stays as it was. Prices are dollars for a million tokens."""

    model: str
    input_price: Price | None = None
    output_price: Price | None = None
    cached_price: Price | None = None
    cache_write_price: Price | None = None
    context: Annotated[int, Meta(gt=0, le=10**9)] | None = None
    max_output: Annotated[int, Meta(gt=0, le=10**9)] | None = None
    vision: bool | None = None
    tools: bool | None = None


class Providers(Keeper[Roster]):
    def __init__(self, log: EventLog, vault: Vault, own_port: int) -> None:
        super().__init__(log, ROSTER, sync=True)
        self._vault = vault
        self._own_port = own_port

    async def add(self, spec: ProviderSpec, caller: Caller) -> Provider:
        if not _NAME.fullmatch(spec.name) or spec.name in RESERVED_NAMES:
            raise invalid("name", "must be 1 to 64 letters, digits, '_', '.' or '-', and not 'combo' or 'auto'")
        if (preset_name := spec.preset or spec.provider) and preset_name not in PRESETS:
            raise invalid("preset" if spec.preset else "provider", f"must be one of {', '.join(PRESETS)}")
        preset_name = preset_name or (spec.name if spec.name in PRESETS else None)
        base_url = spec.base_url or preset_named(preset_name).base_url
        if base_url is None:
            known = ", ".join(name for name, preset in PRESETS.items() if preset.base_url)
            raise invalid("baseUrl", f"is required, since {quoted(spec.name)} is none of {known}")
        base_url = self._checked_url(base_url)
        preset_name = preset_name or preset_for_host(urlsplit(base_url).hostname or "")
        kind = spec.kind or _kind_at(base_url, preset_named(preset_name).kind)
        base_url = _as_root(base_url, kind, preset_name)
        sealed = [self._vault.seal(_checked_key(spec.api_key))] if spec.api_key else []
        secret_id = sealed[0].key if sealed else None
        provider = Provider(spec.name, kind, base_url, preset_name, secret_id, None, spec.timeouts_over(Timeouts()))

        def decide(roster: Roster) -> list[object]:
            old = roster.stored.get(spec.name)
            if old is not None and not spec.replace:
                message = f"A provider named {quoted(spec.name)} exists. Use --replace to overwrite it."
                raise Refusal(409, "name_taken", message, field="name")
            return [ProviderSaved(provider, caller.id), *sealed, *_erase_key(old)]

        await self.change(decide)
        return provider

    async def remove(self, name: str, caller: Caller) -> None:
        def decide(roster: Roster) -> list[object]:
            provider = require_provider(roster, name)
            if provider.key_variable:
                raise invalid(None, f"{name} comes from {provider.key_variable}. Unset that and restart the daemon.")
            return [ProviderRemoved(name, caller.id), *_erase_key(provider)]

        await self.change(decide)

    async def declare_model(self, spec: ModelSpec, caller: Caller) -> ModelFacts:
        provider, model = split_target(spec.model, field="model")
        target = f"{provider}/{model}"
        prices = {
            name: getattr(spec, name) for name in ("input_price", "output_price", "cached_price", "cache_write_price")
        }
        changes = {name: to_nano_usd(usd) for name, usd in prices.items() if usd is not None}
        abilities = {
            "context_tokens": spec.context,
            "output_tokens": spec.max_output,
            "vision": spec.vision,
            "tools": spec.tools,
        }
        changes |= {name: value for name, value in abilities.items() if value is not None}

        def decide(roster: Roster) -> list[object]:
            require_provider(roster, provider)
            old = roster.facts(provider, model)
            fields: dict[str, Any] = {**changes, "timeouts": spec.timeouts_over(old.timeouts)}
            return [ModelDeclared(target, evolve(old, **fields), caller.id)]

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
                base_url = self._checked_url(environ.get(preset.url_variable or "") or preset.base_url or "")
                self._vault.hold(f"environment/{name}", _checked_key(key))
            except Refusal as refusal:
                logger.warning("%s is not used (%s)", preset.key_variable, refusal.message)
                continue
            found[name] = Provider(
                name,
                preset.kind,
                _as_root(base_url, preset.kind, name),
                name,
                f"environment/{name}",
                preset.key_variable,
            )
        await self.change(lambda roster: [] if roster.from_environment == found else [EnvironmentSeen(found)])

    def headers_for(self, provider: Provider) -> dict[str, str]:
        """Keys travel in headers, never in a URL."""
        headers = {"anthropic-version": "2023-06-01"} if provider.kind == "anthropic" else {}
        if provider.secret_id:
            name, key = (
                _KEY_HEADERS.get(provider.kind, provider.preset.key_header),
                self._vault.reveal(provider.secret_id),
            )
            headers[name or "authorization"] = key if name else f"Bearer {key}"
        return headers

    def _checked_url(self, url: str) -> str:
        url, mark, query = url.strip().partition("?")
        url = _ENDPOINT.sub("", url.rstrip("/")) + mark + query
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise invalid("baseUrl", "is not a URL") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or not _PRINTABLE_ASCII.fullmatch(url):
            raise invalid("baseUrl", "must be an http:// or https:// URL in ASCII, such as https://host/v1")
        if "@" in parts.netloc or "#" in url or not re.fullmatch(r"(\?api-version=[\w.-]+)?", mark + query):
            raise invalid(
                "baseUrl", "must have no user name, fragment, or query but api-version; a key is given separately"
            )
        if port == self._own_port and is_loopback(parts.hostname):
            raise invalid("baseUrl", "points at this daemon itself")
        return url


def _kind_at(base_url: str, usual: Kind) -> Kind:
    """Vendors put their imitations of another's format under its name."""
    path = urlsplit(base_url).path.removesuffix("/v1")
    return "anthropic" if path.endswith("/anthropic") else "openai" if path.endswith("/openai") else usual


def _as_root(base_url: str, kind: Kind, preset_name: str | None) -> str:
    """From the URL as the vendor's SDK takes it, to the one that our paths are added to."""
    base, mark, query = base_url.partition("?")
    if kind == "anthropic":
        base = base.removesuffix("/v1")
    elif kind == "gemini" and not re.search(r"/v1\w*$", base):
        base += "/v1beta"
    elif preset_name == "azure" and urlsplit(base).path in ("", "/openai"):
        base = base.removesuffix("/openai") + "/openai/v1"
    return base + mark + query


def require_provider(roster: Roster, name: str) -> Provider:
    if (provider := roster.get(name)) is None:
        raise not_found(f"No provider is named {quoted(name)}. See `omniroute providers list`.")
    return provider


def split_target(target: str, *, field: str) -> tuple[str, str]:
    provider, _, model = target.strip().partition("/")
    if not _NAME.fullmatch(provider) or not _MODEL.fullmatch(model):
        raise invalid(field, f"{quoted(target)} is not PROVIDER/MODEL")
    return provider, model


def describe_provider(provider: Provider) -> dict[str, Any]:
    return {
        "id": provider.name,
        "name": provider.name,
        "provider": provider.preset_name or provider.name,
        "kind": provider.kind,
        "baseUrl": provider.base_url,
        "key": provider.key_variable or ("stored" if provider.secret_id else None),
        **_describe_timeouts(provider.timeouts),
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
        **_describe_timeouts(facts.timeouts),
    }


def _describe_timeouts(timeouts: Timeouts) -> dict[str, float | None]:
    return dict(zip(("connectTimeout", "firstOutputTimeout", "idleTimeout"), asdict(timeouts).values(), strict=True))


def _checked_key(key: str) -> str:
    key = key.strip()
    if not _PRINTABLE_ASCII.fullmatch(key):
        raise invalid("apiKey", "must be printable ASCII with no spaces; check what was pasted")
    if key.startswith(OWN_KEY_PREFIXES):
        raise invalid("apiKey", "is one of OmniRoute's own keys, not a provider's")
    return key


def _erase_key(provider: Provider | None) -> list[SideWrite]:
    return [SideWrite(provider.secret_id, None)] if provider and provider.secret_id else []
