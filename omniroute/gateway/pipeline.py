"""Takes a request from its decision, through fallbacks, to a settled answer."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import frozen

from eventlog import EventLog
from omniroute.access.callers import Caller
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock, new_id
from omniroute.base.drain import Drain
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.failure import no_answer
from omniroute.gateway.targets import Targets
from omniroute.providers.http import HttpClient
from omniroute.providers.registry import Providers, require_provider
from omniroute.providers.roster import Roster
from omniroute.routing.decision import Candidate, Facts, Route
from omniroute.routing.health import Health
from omniroute.routing.router import Router
from omniroute.spend.attempts import AttemptEnded
from omniroute.spend.prices import PriceList
from omniroute.spend.rates import RateLimiter
from omniroute.wire.inbound import Inbound
from omniroute.wire.reply import Usage

MAX_ATTEMPTS = 30
MAX_RETRIES = 3
"""On one target, each without something that it has refused."""
DEADLINE_S = 3600

Send = Callable[[Attempt, bytes], Awaitable[None]]
"""Takes the next bytes of a streamed reply, and the attempt that they come from."""


async def _never_streamed(attempt: Attempt, data: bytes) -> None:
    raise AssertionError("a streamed request needs somewhere to send its reply")


@frozen
class Call:
    request_id: str
    caller: Caller
    request: Inbound
    deadline_s: float = DEADLINE_S
    on_attempt: Callable[[int, Candidate], Awaitable[None]] | None = None


@frozen
class Answer:
    route: Route
    attempt: Attempt
    attempts: list[AttemptEnded]


@frozen
class Gateway:
    _log: EventLog
    _clock: Clock
    _router: Router
    _providers: Providers
    _health: Health
    _targets: Targets
    _prices: PriceList
    _limiter: RateLimiter
    _http: HttpClient
    _vault: Vault
    _drain: Drain

    def new_request_id(self) -> str:
        return new_id("req", self._clock())

    async def complete(self, call: Call, send: Send = _never_streamed) -> Answer:
        """Every attempt is in the log before this returns, raises a `Refusal` or is cancelled."""
        request, started_at = call.request, trio.current_time()
        facts = Facts(
            request.model, call.caller.reach, request.fewest_prompt_tokens(), request.has_images, request.has_tools
        )
        await self._limiter.prepare(call.caller)
        with trio.CancelScope(shield=True):  # A decision is always followed by an attempt that ends it.
            route, world = await self._router.route(
                call.request_id, call.caller.id, facts, partial(self._limiter.admit, call.caller)
            )
        waiting = deque(candidate for candidate in route.candidates if not candidate.skipped)
        tried: list[tuple[Attempt, AttemptEnded]] = []
        retry, retries = None, 0
        while waiting:
            candidate, began_at, began_ms = waiting[0], trio.current_time(), self._clock()
            attempt = retry or self._first_attempt(call, world.roster, candidate)
            more = False
            try:
                if attempt.outcome != "unfit":
                    with trio.move_on_at(started_at + call.deadline_s):
                        await self._run(call, attempt, candidate, len(tried), send)
                attempt.outcome = attempt.outcome or "deadline"
                retry = attempt.retry() if retries < MAX_RETRIES else None
                retries = retries + 1 if retry else 0
                if retry is None:
                    waiting.popleft()
                more = bool(waiting) and len(tried) + 1 < MAX_ATTEMPTS
            except Exception:
                attempt.outcome = "internal_error"
                raise
            finally:
                with trio.CancelScope(shield=True):
                    ended = await self._settle(call, route, attempt, started_at, began_at, began_ms, more=more)
            tried.append((attempt, ended))
            if ended.outcome == "answered":
                return Answer(route, attempt, [each for _, each in tried])
            if ended.last:
                break
        raise no_answer(route, facts, tried, self._health.state, self._clock(), self._vault.scrub)

    def _first_attempt(self, call: Call, roster: Roster, candidate: Candidate) -> Attempt:
        provider = require_provider(roster, candidate.provider)
        target = self._targets.describe(call.request, call.caller.id, roster, provider, candidate.model)
        return Attempt(call.request, provider, target, roster.facts(provider.name, candidate.model))

    async def _run(self, call: Call, attempt: Attempt, candidate: Candidate, earlier: int, send: Send) -> None:
        if call.on_attempt:
            await call.on_attempt(earlier, candidate)
        if candidate.probe:
            await self._health.begin_probe(candidate.provider, candidate.model)
        headers = self._providers.headers_for(attempt.provider)
        await attempt.run(call.request_id, self._http, headers, self._clock, partial(send, attempt))

    async def _settle(
        self,
        call: Call,
        route: Route,
        attempt: Attempt,
        started_at: float,
        began_at: float,
        began_ms: int,
        *,
        more: bool,
    ) -> AttemptEnded:
        duration_s, provider = trio.current_time() - began_at, attempt.provider
        outcome = attempt.outcome = attempt.outcome or ("daemon_stopped" if self._drain.cut_short else "caller_left")
        usage, estimated = attempt.usage()
        rates, nano_usd = None, 0 if usage == Usage() else None
        if nano_usd is None:
            rates = self._prices.rates(
                provider,
                attempt.target.model,
                attempt.declared,
                prompt_tokens=usage.prompt,
                at_ms=began_ms,
                input_only=call.request.format == "embeddings",
            )
            nano_usd = rates.nano_usd(usage) if rates else None
        ended = AttemptEnded(
            call.request_id,
            call.caller.id,
            route.combo,
            provider.name,
            attempt.target.model,
            outcome,
            attempt.status,
            offset_ms=round((began_at - started_at) * 1000),
            duration_ms=round(duration_s * 1000),
            first_output_ms=None
            if attempt.first_output_at is None
            else round((attempt.first_output_at - began_at) * 1000),
            usage=usage,
            estimated=estimated,
            rates=rates,
            nano_usd=nano_usd,
            dropped=tuple(attempt.dropped),
            last=not more or attempt.output_sent or outcome in ("answered", "deadline"),
        )
        await self._log.append([ended])
        if verdict := attempt.verdict():
            await self._health.record(
                provider.name, attempt.target.model, verdict, began_ms=began_ms, hint_ms=attempt.hint_ms
            )
        return ended
