"""The daemon: what is wired to what, and the supervision tree."""

import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, cast

import trio
from attrs import frozen

from actors import Child, supervised
from eventlog import Codec, EventLog, SqliteStore
from omniroute.access import keys as keys_subject
from omniroute.access import settings as settings_subject
from omniroute.access.keys import Keys
from omniroute.access.settings import Settings
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock, system_clock
from omniroute.base.drain import Drain
from omniroute.base.folder import Folder
from omniroute.base.limits import STOP_GRACE_S
from omniroute.base.presence import Presence
from omniroute.compression import savings as savings_subject
from omniroute.compression import settings as compression_subject
from omniroute.compression.ccr import CcrStore
from omniroute.compression.compressor import Compressor
from omniroute.compression.samples import Samples
from omniroute.compression.savings import Savings
from omniroute.compression.settings import CompressionSettings
from omniroute.context import sources as sources_subject
from omniroute.context.hub import SourceHub
from omniroute.context.web.direct import Resolver, system_resolver
from omniroute.context.web.errands import Errands
from omniroute.extensions import hub as extensions_subject
from omniroute.extensions.hub import Extensions
from omniroute.gateway.cache import ResponseCache
from omniroute.gateway.checkup import Checkup
from omniroute.gateway.counting import TokenCounter
from omniroute.gateway.guardrails import settings as guardrails_subject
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
from omniroute.mcp_server import sessions as sessions_subject
from omniroute.mcp_server.protocol import McpServer
from omniroute.mcp_server.sessions import Sessions
from omniroute.mcp_server.status import McpStatus
from omniroute.mcp_server.switchboard import Switchboard
from omniroute.providers import feeds as feeds_subject
from omniroute.providers import roster
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.feeds import Feeds
from omniroute.providers.http import HttpClient
from omniroute.providers.listing import ModelLists
from omniroute.providers.proxy_pool import ProxyPool
from omniroute.providers.radar import Radar
from omniroute.providers.registry import Providers
from omniroute.routing import book, violations
from omniroute.routing import health as health_subject
from omniroute.routing import router as router_subject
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
from omniroute.spend import attempts, tables
from omniroute.spend import budgets as budgets_subject
from omniroute.spend.budgets import Budgets
from omniroute.spend.ledger import Ledger
from omniroute.spend.price_sync import PriceSync
from omniroute.spend.prices import PriceList
from omniroute.spend.rates import RateLimiter
from omniroute.spend.reports import Reports
from omniroute.spend.usage import UsageBook
from omniroute.tools import audit
from omniroute.tools.audit import AuditBook
from omniroute.tools.brevity import Brevity
from omniroute.tools.catalog import ALL_TOOLS
from omniroute.tools.profile import allows_terse_descriptions
from omniroute.tools.toolbox import Toolbox
from omniroute.web.api import combos as combos_api
from omniroute.web.api import compression as compression_api
from omniroute.web.api import config as config_api
from omniroute.web.api import extensions as extensions_api
from omniroute.web.api import feeds as feeds_api
from omniroute.web.api import guardrails as guardrails_api
from omniroute.web.api import keys as keys_api
from omniroute.web.api import mcp as mcp_api
from omniroute.web.api import metrics as metrics_api
from omniroute.web.api import providers as providers_api
from omniroute.web.api import sources as sources_api
from omniroute.web.api import spend as spend_api
from omniroute.web.api import system as system_api
from omniroute.web.api.sockets import Sockets
from omniroute.web.api.transports import Transports
from omniroute.web.asgi import App
from omniroute.web.dashboard import app as dashboard
from omniroute.web.dashboard.sign_in import SignIn
from omniroute.web.front import Front, Introducer
from omniroute.web.guard import Guard
from omniroute.web.listener import Listener
from omniroute.web.rest import build_app
from omniroute.web.v1 import V1

_SUBJECTS = (
    settings_subject,
    keys_subject,
    sessions_subject,
    roster,
    feeds_subject,
    book,
    budgets_subject,
    health_subject,
    router_subject,
    attempts,
    compression_subject,
    savings_subject,
    sources_subject,
    guardrails_subject,
    violations,
    extensions_subject,
    audit,
)
CODEC = Codec(cls for subject in _SUBJECTS for cls in subject.EVENTS)
PROJECTIONS = (
    *tables.PROJECTIONS,
    *savings_subject.PROJECTIONS,
    *violations.PROJECTIONS,
    *audit.PROJECTIONS,
    *extensions_subject.PROJECTIONS,
)
LAST_WORDS_S = 0.1
"""Between the end of the last call and the closing of sockets, for its reply to go out."""


@frozen
class Options:
    folder: Folder
    bound: socket.socket
    identity: Mapping[str, Any]
    """What runtime/daemon.json says of this daemon."""
    environ: Mapping[str, str]
    trust_loopback: bool = False
    dev: bool = False
    on_demand: bool = False
    clock: Clock = system_clock
    resolver: Resolver = system_resolver
    grace_s: float = STOP_GRACE_S


@frozen
class Running:
    """For whoever started the daemon."""

    stop: Callable[[], None]
    hurry: Callable[[], None]
    providers: Providers
    combos: Combos
    vault: Vault


async def run(options: Options, *, task_status: trio.TaskStatus[Running] = trio.TASK_STATUS_IGNORED) -> None:
    folder, clock, port = options.folder, options.clock, options.bound.getsockname()[1]
    owner_token = folder.ensure_owner_token()
    drain, presence, http, stopping = Drain(), Presence(), HttpClient(options.environ), trio.Event()
    with closing(SqliteStore(folder.store)) as store, ExitStack() as closers:
        vault = Vault(folder.secret_key, store)
        log = EventLog(store, CODEC, PROJECTIONS, clock)
        settings, keys = Settings(log), Keys(log, clock)
        providers, feeds = Providers(log, vault, port), Feeds(log, clock, http)
        compression = CompressionSettings(log, clock, folder.rtk)
        combos, health, budgets = (
            Combos(log, clock, providers, compression),
            Health(log, settings, clock),
            Budgets(log, settings, clock),
        )
        sessions, ccr = Sessions(log, clock), CcrStore(clock)
        actors = (compression, settings, keys, providers, feeds, combos, health, budgets, sessions, ccr)

        catalog = ModelCatalog(ModelLists(providers, http), feeds)
        gauges, targets, usage = Gauges(catalog, PriceList(catalog)), Targets(catalog), UsageBook(log)
        router, ledger = Router(clock, combos, providers, health, gauges), Ledger(log, usage)
        limiter = RateLimiter(usage, clock)
        errands = Errands(health, budgets, ledger, limiter, clock)
        hub = closers.enter_context(
            closing(SourceHub(folder, log, vault, http, health, errands, options.resolver, clock, port))
        )
        extensions = Extensions(folder, log, vault, keys, settings, hub, options.environ, clock, port)
        cache = ResponseCache(settings, Likeness(hub.embedder), clock)
        services = Services(clock, providers, health, gauges, targets, Throttle(), budgets, ledger, http, drain)
        samples, savings = Samples(folder.rtk / "raw-output", vault), Savings(log, clock)
        shrinker = Shrinker(Compressor(compression, ccr, samples, clock), router)
        guardrails = Guardrails(GuardrailSettings(log, router), log, router)
        gateway = Gateway(services, router, limiter, cache, shrinker, hub.recall, guardrails, extensions.hooks, vault)

        explainer, vitals = Explainer(log, router), Vitals(log, providers, health, drain, clock)
        reports, offers = Reports(usage, budgets, ledger, keys, settings, clock), Offers(router, clock)
        pools, checkup = (
            Pools(providers, health, gauges, http, clock),
            Checkup(log, combos, providers, keys, health, budgets, clock),
        )
        lists = PriceSync(feeds, catalog, providers, settings), Radar(feeds, settings), ProxyPool(feeds, settings)
        for_tools = (gateway, ledger, cache, explainer, vitals, reports, offers, pools, checkup, Advisor(router, clock))
        brevity = Brevity(compression, ccr, allows_terse_descriptions(options.environ))
        collaborators = (*actors, *lists, *for_tools, *hub.for_tools, *extensions.for_tools, samples, savings)
        toolbox = Toolbox(ALL_TOOLS, collaborators, log, vault, drain, brevity)

        retention = Retention(log, settings, (health.fold, sessions.fold), clock)
        server, board = McpServer(toolbox), Switchboard(settings, sessions, clock, dev=options.dev)
        audit_book = AuditBook(log, clock)
        timeouts = {name: value for name, value in options.environ.items() if name.endswith("_TIMEOUT_MS")}

        guard = Guard(owner_token, keys, settings, trust_loopback=options.trust_loopback)
        introducer = Introducer(owner_token)
        quart = build_app(
            [
                system_api.routes(options.identity, vitals, settings, log, explainer, retention, stopping.set),
                keys_api.routes(keys, clock),
                mcp_api.routes(
                    board, McpStatus(board, toolbox, audit_book, folder.heartbeat, clock), toolbox, audit_book
                ),
                Transports(guard, server, board, presence, timeouts).routes(),
                providers_api.routes(providers, health, pools),
                spend_api.routes(
                    reports, budgets, keys, explainer, Replayer(log, usage, router, combos, health, clock), clock
                ),
                feeds_api.routes(*lists),
                compression_api.routes(compression, savings),
                guardrails_api.routes(guardrails.settings, log),
                sources_api.routes(hub),
                extensions_api.routes(extensions),
                config_api.routes(
                    Setup(
                        log,
                        vault,
                        settings,
                        keys,
                        providers,
                        combos,
                        compression,
                        guardrails.settings,
                        hub,
                        health,
                        clock,
                    )
                ),
                metrics_api.routes(log, vitals, reports),
                *dashboard.routes(SignIn(owner_token, clock), port),
                combos_api.routes(combos, providers),
                Sockets(guard, introducer, server, toolbox, board, log).routes(),
            ]
        )
        counter = TokenCounter(router, providers, targets, http, guardrails)
        v1 = V1(guard, gateway, offers, counter, settings, drain, presence)
        listener = Listener(options.bound, Front(guard, v1, cast(App, quart), vitals, introducer, presence))

        # Started from left to right, and stopped from right to left.
        async with supervised(
            [
                Child("log", log.run),
                Child("narrator", partial(narrate, log)),
                *(actor.child for actor in (*actors, guardrails.settings)),
                *hub.children,
                *extensions.children,
                retention.child,
            ]
        ):
            await providers.adopt_environment(options.environ)
            await board.follow_settings()
            await audit_book.close_interrupted()
            await ledger.close_interrupted()
            await router.recall(usage)
            async with supervised([Child("web", listener.run)]):
                task_status.started(Running(stopping.set, drain.cut, providers, combos, vault))
                await _wait_for_stop(stopping, presence if options.on_demand else None)
                with suppress(OSError):
                    folder.stop_marker.touch(mode=0o600)
                await drain.close(options.grace_s, unblock=listener.disconnect_all)
                await trio.sleep(LAST_WORDS_S)
            await http.aclose()


async def _wait_for_stop(stopping: trio.Event, presence: Presence | None) -> None:
    async def stop_when_abandoned(presence: Presence) -> None:
        await presence.wait_until_abandoned()
        stopping.set()

    async with trio.open_nursery() as nursery:
        if presence is not None:
            nursery.start_soon(stop_when_abandoned, presence)
        await stopping.wait()
        nursery.cancel_scope.cancel()


async def run_until_signalled(options: Options, on_ready: Callable[[Running], None]) -> None:
    """The first signal stops the daemon gracefully. A second ends the grace period."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:

            async def run_then_end(*, task_status: trio.TaskStatus[Running]) -> None:
                await run(options, task_status=task_status)
                nursery.cancel_scope.cancel()

            running = cast(Running, await nursery.start(run_then_end))
            on_ready(running)
            await anext(signals)
            running.stop()
            await anext(signals)
            running.hurry()
