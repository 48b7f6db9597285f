"""All of the daemon that lies behind its listener: what is wired to what, and the order in which it starts."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial

from actors import Child, supervised
from eventlog import EventLog
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.base.drain import Drain
from omniroute.base.folder import Folder
from omniroute.compression.ccr import CcrStore
from omniroute.compression.compressor import Compressor
from omniroute.compression.samples import Samples
from omniroute.compression.savings import Savings
from omniroute.compression.settings import CompressionSettings
from omniroute.context.hub import SourceHub
from omniroute.context.web.direct import Resolver
from omniroute.context.web.errands import Errands
from omniroute.extensions.hub import Extensions
from omniroute.gateway.cache import ResponseCache
from omniroute.gateway.checkup import Checkup
from omniroute.gateway.counting import TokenCounter
from omniroute.gateway.guardrails.rails import Guardrails
from omniroute.gateway.guardrails.settings import GuardrailSettings
from omniroute.gateway.journey import Services
from omniroute.gateway.likeness import Likeness
from omniroute.gateway.narrator import narrate
from omniroute.gateway.offers import Offers
from omniroute.gateway.pipeline import Gateway
from omniroute.gateway.shrinking import Shrinker
from omniroute.gateway.targets import Targets
from omniroute.gateway.throttle import Throttle
from omniroute.gateway.vitals import Vitals
from omniroute.mcp_server.sessions import Sessions
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.feeds import Feeds
from omniroute.providers.http import HttpClient
from omniroute.providers.listing import ModelLists
from omniroute.providers.proxy_pool import ProxyPool
from omniroute.providers.radar import Radar
from omniroute.providers.registry import Providers
from omniroute.routing.advice import Advisor
from omniroute.routing.combos import Combos
from omniroute.routing.explain import Explainer
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import Health
from omniroute.routing.pools import Pools
from omniroute.routing.router import Router
from omniroute.routing.whatif import Replayer
from omniroute.setup.retention import Retention
from omniroute.setup.service import Setup
from omniroute.spend.budgets import Budgets
from omniroute.spend.ledger import Ledger
from omniroute.spend.price_sync import PriceSync
from omniroute.spend.prices import PriceList
from omniroute.spend.rates import RateLimiter
from omniroute.spend.reports import Reports
from omniroute.spend.usage import UsageBook
from omniroute.tools.audit import AuditBook
from omniroute.tools.brevity import Brevity
from omniroute.tools.catalog import ALL_TOOLS
from omniroute.tools.profile import allows_terse_descriptions
from omniroute.tools.toolbox import Toolbox


class Parts:
    """Only the daemon holds this. Each part is handed the few others that it needs."""

    def __init__(
        self,
        folder: Folder,
        log: EventLog,
        http: HttpClient,
        environ: Mapping[str, str],
        clock: Clock,
        resolver: Resolver,
        port: int,
    ) -> None:
        self.log, self.http, self._environ = log, http, environ
        self.vault = vault = Vault(folder.secret_key, log.store)
        self.drain = drain = Drain()

        self.settings = settings = Settings(log)
        self.keys = keys = Keys(log, clock)
        self.providers = providers = Providers(log, vault, port)
        self.compression = compression = CompressionSettings(log, clock, folder.rtk)
        self.combos = combos = Combos(log, clock, providers, compression)
        self.health = health = Health(log, settings, clock)
        self.budgets = budgets = Budgets(log, settings, clock)
        self.sessions = sessions = Sessions(log, clock)
        feeds, ccr = Feeds(log, clock, http), CcrStore(clock)
        actors = (compression, settings, keys, providers, feeds, combos, health, budgets, sessions, ccr)

        catalog = ModelCatalog(ModelLists(providers, http), feeds)
        self.usage = usage = UsageBook(log)
        self.ledger = ledger = Ledger(log, usage)
        gauges, targets, limiter = Gauges(catalog, PriceList(catalog)), Targets(catalog), RateLimiter(usage, clock)
        self.router = router = Router(clock, combos, providers, health, gauges)

        errands = Errands(health, budgets, ledger, limiter, clock)
        self.hub = hub = SourceHub(folder, log, vault, http, health, errands, resolver, clock, port)
        self.extensions = extensions = Extensions(folder, log, vault, keys, settings, hub, environ, clock, port)

        cache = ResponseCache(settings, Likeness(hub.embedder), clock)
        services = Services(clock, providers, health, gauges, targets, Throttle(), budgets, ledger, http, drain)
        samples = Samples(folder.rtk / "raw-output", vault)
        shrinker = Shrinker(Compressor(compression, ccr, samples, clock), router)
        self.guardrails = rails = Guardrails(GuardrailSettings(log, router), log, router)
        self.gateway = Gateway(services, router, limiter, cache, shrinker, hub.recall, rails, extensions.hooks, vault)
        self.counter = TokenCounter(router, providers, targets, http, rails)

        self.explainer = Explainer(log, router)
        self.replayer = Replayer(log, usage, router, combos, health, clock)
        self.vitals = Vitals(log, providers, health, drain, clock)
        self.reports = Reports(usage, budgets, ledger, keys, settings, clock)
        self.offers = Offers(router, clock)
        self.pools = Pools(providers, health, gauges, http, clock)
        self.savings = Savings(log, clock)
        self.lists = PriceSync(feeds, catalog, providers, settings), Radar(feeds, settings), ProxyPool(feeds, settings)
        self.setup = Setup(
            log, vault, settings, keys, providers, combos, compression, rails.settings, hub, health, clock
        )
        self.retention = Retention(log, settings, (health.fold, sessions.fold), clock)

        collaborators = (
            *(*actors, *self.lists, *hub.for_tools, *extensions.for_tools, self.gateway, ledger, cache, samples),
            *(self.explainer, self.vitals, self.reports, self.offers, self.pools, self.savings),
            Advisor(router, clock),
            Checkup(log, combos, providers, keys, health, budgets, clock),
        )
        brevity = Brevity(compression, ccr, allows_terse_descriptions(environ))
        self.toolbox = Toolbox(ALL_TOOLS, collaborators, log, vault, drain, brevity)
        self.audit = AuditBook(log, clock)

        # Started from first to last, and stopped from last to first.
        self.children = [
            Child("log", log.run),
            Child("narrator", partial(narrate, log)),
            *(actor.child for actor in (ledger, self.toolbox, *actors, rails.settings)),
            *hub.children,
            *extensions.children,
            self.retention.child,
        ]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Starts every actor, and closes what the last run left open."""
        with closing(self.hub):
            async with supervised(self.children):
                await self.providers.adopt_environment(self._environ)
                await self.audit.close_interrupted()
                await self.ledger.close_interrupted()
                await self.router.recall(self.usage)
                yield
                await self.http.aclose()
