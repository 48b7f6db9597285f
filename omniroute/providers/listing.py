"""The models that providers say they have. They are asked only when a caller wants the list."""

from contextlib import suppress
from typing import Any

import msgspec
import trio
from attrs import Factory, frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.providers.http import Disconnected, HttpClient
from omniroute.providers.registry import Providers
from omniroute.providers.roster import NOTHING_DECLARED, ModelFacts, Provider
from omniroute.providers.tunnel import Unreachable
from omniroute.wire.prompt import Json, objects

DEADLINE_S = 3
FRESH_FOR_S = 300
RETRY_AFTER_S = 15
MAX_LIST_BYTES = 16 << 20

_PATHS = {"anthropic": "/v1/models?limit=1000", "gemini": "/models?pageSize=1000"}
_WINDOW_FIELDS = (
    "context_length",
    "context_window",
    "max_context_length",
    "max_model_len",
    "max_input_tokens",
    "inputTokenLimit",
)
_OUTPUT_FIELDS = ("max_completion_tokens", "max_tokens", "outputTokenLimit")
_ANY = msgspec.json.Decoder()


@frozen
class Listing:
    models: dict[str, ModelFacts] = Factory(dict)
    stale_at: float = float("-inf")
    failed: bool = False


class ModelLists:
    def __init__(self, providers: Providers, http: HttpClient) -> None:
        self._providers = providers
        self._http = http
        self.revision = 0
        self._lists: dict[str, tuple[Provider, Listing]] = {}

    def of(self, provider: Provider) -> Listing:
        asked, listing = self._lists.get(provider.name, (None, _UNASKED))
        return listing if asked is provider or asked == provider else _UNASKED

    def facts(self, provider: Provider, model: str) -> ModelFacts:
        return self.of(provider).models.get(model, NOTHING_DECLARED)

    async def targets(self, only: str | None = None) -> list[str]:
        """Every known `provider/model`. A provider that does not answer keeps its last list."""
        roster = self._providers.state
        providers = [provider for provider in roster.all() if provider.usable_keys()]
        self._lists = {provider.name: (provider, self.of(provider)) for provider in providers}
        providers = [provider for provider in providers if only in (None, provider.name)]
        async with trio.open_nursery() as nursery:
            for provider in providers:
                if self.of(provider).stale_at <= trio.current_time():
                    nursery.start_soon(self._refresh, provider)
        names = {provider.name for provider in providers}
        listed = {f"{provider.name}/{model}" for provider in providers for model in self.of(provider).models}
        return sorted(listed | {target for target in roster.models if target.partition("/")[0] in names})

    async def _refresh(self, provider: Provider) -> None:
        listing = Listing(self.of(provider).models, trio.current_time() + RETRY_AFTER_S, failed=True)
        url, proxy = provider.url(_PATHS.get(provider.kind, "/models")), self._providers.proxy_for(provider)
        headers = self._providers.headers_for(provider, provider.usable_keys()[0])
        with trio.move_on_after(DEADLINE_S), suppress(Unreachable, Disconnected, Refusal):
            async with self._http.request("GET", url, headers, connect_timeout_s=DEADLINE_S, proxy=proxy) as reply:
                body = await reply.read_up_to(MAX_LIST_BYTES)
            if reply.status == 200:
                listing = Listing(await trio.to_thread.run_sync(_read, body), trio.current_time() + FRESH_FOR_S)
        self._lists[provider.name] = provider, listing
        self.revision += 1


_UNASKED = Listing()


def _read(body: bytes) -> dict[str, ModelFacts]:
    found = jsonio.decode(_ANY, body)
    entries = objects(found.get("data") or found.get("models") if isinstance(found, dict) else found)
    names = [entry.get("id") or str(entry.get("name", "")).removeprefix("models/") for entry in entries]
    return {name: _facts(entry) for name, entry in zip(names, entries, strict=True) if name and isinstance(name, str)}


def _facts(entry: Json) -> ModelFacts:
    vision: bool | None = None
    tools: bool | None = None
    match entry:
        case {"architecture": {"input_modalities": list(modalities)}, "supported_parameters": list(parameters)}:
            vision, tools = "image" in modalities, "tools" in parameters
        case {"capabilities": {"vision": bool(sees), "function_calling": bool(calls)}}:
            vision, tools = sees, calls
    output = _count(entry, _OUTPUT_FIELDS) or _count(entry.get("top_provider"), _OUTPUT_FIELDS)
    return ModelFacts(context_tokens=_count(entry, _WINDOW_FIELDS), output_tokens=output, vision=vision, tools=tools)


def _count(entry: Any, names: tuple[str, ...]) -> int | None:
    values = [entry.get(name) for name in names] if isinstance(entry, dict) else []
    return next((value for value in values if isinstance(value, int) and 1 < value <= 10**9), None)
