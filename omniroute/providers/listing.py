"""The models that providers say they have. They are asked only when a caller wants the list."""

from contextlib import suppress

import msgspec
import trio
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.providers.http import Disconnected, HttpClient, Unreachable
from omniroute.providers.registry import Providers
from omniroute.providers.roster import Provider

DEADLINE_S = 3
FRESH_FOR_S = 300
RETRY_AFTER_S = 15
MAX_LIST_BYTES = 16 << 20


class _Listed(Struct):
    id: str


class _Page(Struct):
    data: list[_Listed]


_LIST = msgspec.json.Decoder(_Page | list[_Listed])  # Together answers with a bare list.


class ModelLists:
    def __init__(self, providers: Providers, http: HttpClient) -> None:
        self._providers = providers
        self._http = http
        self._lists: dict[Provider, tuple[float, list[str]]] = {}

    async def targets(self) -> list[str]:
        """Every known `provider/model`. A provider that does not answer keeps its last list."""
        roster = self._providers.state
        providers = roster.all()
        self._lists = {provider: self._lists.get(provider, (float("-inf"), [])) for provider in providers}
        async with trio.open_nursery() as nursery:
            for provider, (stale_at, _) in self._lists.items():
                if stale_at <= trio.current_time():
                    nursery.start_soon(self._refresh, provider)
        listed = {f"{provider.name}/{model}" for provider, (_, models) in self._lists.items() for model in models}
        return sorted(listed | {target for target in roster.models if roster.get(target.partition("/")[0])})

    async def _refresh(self, provider: Provider) -> None:
        fresh_for_s, models = RETRY_AFTER_S, self._lists.get(provider, (0, []))[1]
        url, headers = f"{provider.base_url}/models", self._providers.headers_for(provider)
        with trio.move_on_after(DEADLINE_S), suppress(Unreachable, Disconnected, Refusal):
            async with self._http.request("GET", url, headers, connect_timeout_s=DEADLINE_S) as reply:
                found = jsonio.decode(_LIST, await reply.read_up_to(MAX_LIST_BYTES))
            fresh_for_s, models = FRESH_FOR_S, [each.id for each in (found.data if isinstance(found, _Page) else found)]
        self._lists[provider] = (trio.current_time() + fresh_for_s, models)
