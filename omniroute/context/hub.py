"""Makes the sources, and is where the owner changes them."""

from collections.abc import Mapping
from typing import Any

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.base.folder import Folder
from omniroute.context.corpus import Corpus
from omniroute.context.embedder import Embedder
from omniroute.context.memory import Memories
from omniroute.context.notes.notion import Notion
from omniroute.context.notes.obsidian import Obsidian
from omniroute.context.notes.sync import VaultSync
from omniroute.context.options import KINDS, PaidOptions, setup_command
from omniroute.context.outside import Outside
from omniroute.context.recall import Recall
from omniroute.context.sources import Sources, Trial
from omniroute.context.web.browser import BrowserPool
from omniroute.context.web.direct import Direct, Resolver
from omniroute.context.web.errands import Errands
from omniroute.context.web.fetch import WebFetch
from omniroute.context.web.search import WebSearch
from omniroute.providers.http import HttpClient
from omniroute.routing.health import Health


class SourceHub:
    def __init__(
        self,
        folder: Folder,
        log: EventLog,
        vault: Vault,
        http: HttpClient,
        health: Health,
        errands: Errands,
        resolver: Resolver,
        clock: Clock,
        port: int,
    ) -> None:
        sources, outside = Sources(log, vault, clock, port), Outside(http, vault, clock)
        self.embedder = embedder = Embedder(sources)
        memories, corpus = Memories(folder.memories, embedder, clock), Corpus(folder, sources, embedder, clock)
        notion, obsidian = Notion(sources, outside), Obsidian(sources, outside, http)
        sync, direct = VaultSync(folder.vault_sync, sources, clock, port), Direct(sources, outside, resolver, port)
        browsers = BrowserPool(sources, direct, clock)
        web = WebSearch(sources, outside, errands, clock), WebFetch(sources, outside, direct, browsers, errands)
        self.sources, self.outside, self.direct, self.search = sources, outside, direct, web[0]
        self.recall = Recall(sources, memories)
        self.for_tools = (memories, corpus, notion, obsidian, sync, browsers, *web)
        self.children = [
            each.child for each in (sources, embedder, memories.index, corpus.index, corpus, sync, browsers)
        ]
        self._corpus, self._health, self._clock = corpus, health, clock
        self._databases = memories.database, corpus.database
        self._trials: dict[str, Trial] = {"notion": notion.try_out, "obsidian": obsidian.try_out}

    def describe(self, name: str) -> dict[str, Any]:
        found = self.sources.describe(name)
        if not found["connected"]:
            return found | {"setup": setup_command(name)}
        if issubclass(KINDS[name].options, PaidOptions):
            return found | {"breaker": self._health.state.describe_breaker(name, self._clock())["state"]}
        return found | self.embedder.describe() if name == "semantic" else found

    async def set(self, name: str, fields: Mapping[str, Any], caller: Caller) -> None:
        await self.sources.set(name, fields, caller, self._trials.get(name))
        await self.follow(name)

    async def remove(self, name: str, caller: Caller) -> None:
        await self.sources.remove(name, caller)
        await self.follow(name)

    def close(self) -> None:
        for database in self._databases:
            database.close()

    async def follow(self, name: str) -> None:
        if name == "local-corpus":
            self._corpus.follow_settings()
        elif name == "semantic":
            self.embedder.model()
        elif issubclass(KINDS[name].options, PaidOptions):
            await self._health.reset(name)
