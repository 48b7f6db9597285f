"""The daemon: the store, the parts that `parts.py` wires, and the listener before them."""

import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any, cast

import trio
from attrs import frozen

from actors import Child, supervised
from eventlog import Codec, EventLog, SqliteStore
from omniroute.access import keys as keys_subject
from omniroute.access import settings as settings_subject
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock, system_clock
from omniroute.base.folder import Folder
from omniroute.base.limits import STOP_GRACE_S
from omniroute.base.presence import Presence
from omniroute.compression import savings as savings_subject
from omniroute.compression import settings as compression_subject
from omniroute.context import sources as sources_subject
from omniroute.context.web.direct import Resolver, system_resolver
from omniroute.extensions import hub as extensions_subject
from omniroute.gateway.guardrails import settings as guardrails_subject
from omniroute.mcp_server import sessions as sessions_subject
from omniroute.mcp_server.protocol import McpServer
from omniroute.mcp_server.status import McpStatus
from omniroute.mcp_server.switchboard import Switchboard
from omniroute.parts import Parts
from omniroute.providers import feeds as feeds_subject
from omniroute.providers import roster
from omniroute.providers.http import HttpClient
from omniroute.providers.registry import Providers
from omniroute.routing import book, violations
from omniroute.routing import health as health_subject
from omniroute.routing import router as router_subject
from omniroute.routing.combos import Combos
from omniroute.spend import attempts, tables
from omniroute.spend import budgets as budgets_subject
from omniroute.tools import audit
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
    owner_token, presence, stopping = folder.ensure_owner_token(), Presence(), trio.Event()
    with closing(SqliteStore(folder.store)) as store:
        log, http = EventLog(store, CODEC, PROJECTIONS, clock), HttpClient(options.environ)
        parts = Parts(folder, log, http, options.environ, clock, options.resolver, port)
        board = Switchboard(parts.settings, parts.sessions, clock, dev=options.dev)
        listener = Listener(options.bound, _front(options, parts, board, presence, owner_token, stopping.set))

        async with parts.running():
            await board.follow_settings()
            async with supervised([Child("web", listener.run)]):
                task_status.started(Running(stopping.set, parts.drain.cut, parts.providers, parts.combos, parts.vault))
                await _wait_for_stop(stopping, presence if options.on_demand else None)
                with suppress(OSError):
                    folder.stop_marker.touch(mode=0o600)
                await parts.drain.close(options.grace_s, unblock=listener.disconnect_all)
                await trio.sleep(LAST_WORDS_S)


def _front(
    options: Options, parts: Parts, board: Switchboard, presence: Presence, owner_token: str, stop: Callable[[], None]
) -> Front:
    """Every route, behind the guard."""
    clock, log, settings, keys, toolbox = options.clock, parts.log, parts.settings, parts.keys, parts.toolbox
    guard = Guard(owner_token, keys, settings, trust_loopback=options.trust_loopback)
    introducer, server = Introducer(owner_token), McpServer(toolbox)
    status = McpStatus(board, toolbox, parts.audit, options.folder.heartbeat, clock)
    timeouts = {name: value for name, value in options.environ.items() if name.endswith("_TIMEOUT_MS")}
    quart = build_app(
        [
            system_api.routes(options.identity, parts.vitals, settings, log, parts.explainer, parts.retention, stop),
            keys_api.routes(keys, clock),
            mcp_api.routes(board, status, toolbox, parts.audit),
            Transports(guard, server, board, presence, timeouts).routes(),
            providers_api.routes(parts.providers, parts.health, parts.pools),
            spend_api.routes(parts.reports, parts.budgets, keys, parts.explainer, parts.replayer, clock),
            feeds_api.routes(*parts.lists),
            compression_api.routes(parts.compression, parts.savings),
            guardrails_api.routes(parts.guardrails.settings, log),
            sources_api.routes(parts.hub),
            extensions_api.routes(parts.extensions),
            config_api.routes(parts.setup),
            metrics_api.routes(log, parts.vitals, parts.reports),
            *dashboard.routes(SignIn(owner_token, clock), options.bound.getsockname()[1]),
            combos_api.routes(parts.combos, parts.providers),
            Sockets(guard, introducer, server, toolbox, board, log).routes(),
        ]
    )
    v1 = V1(guard, parts.gateway, parts.offers, parts.counter, settings, parts.drain, presence)
    return Front(guard, v1, cast(App, quart), parts.vitals, introducer, presence)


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
