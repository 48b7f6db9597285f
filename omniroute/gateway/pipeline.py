"""Takes a request from its decision, through fallbacks, to a settled answer."""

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
from omniroute.providers.http import HttpClient
from omniroute.providers.registry import Providers, require_provider
from omniroute.routing.decision import Candidate, Facts, Route
from omniroute.routing.health import Health
from omniroute.routing.router import Router
from omniroute.spend.attempts import AttemptEnded
from omniroute.spend.prices import PriceList
from omniroute.spend.rates import RateLimiter
from omniroute.wire.chat.request import ChatRequest
from omniroute.wire.events import Usage

MAX_ATTEMPTS = 30
DEADLINE_S = 3600

Send = Callable[[Candidate, bytes], Awaitable[None]]
"""Takes the next bytes of a streamed reply, and the target that they come from."""


async def _never_streamed(target: Candidate, data: bytes) -> None:
    raise AssertionError("a streamed request needs somewhere to send its reply")


@frozen
class Call:
    request_id: str
    caller: Caller
    request: ChatRequest
    deadline_s: float = DEADLINE_S
    on_attempt: Callable[[int, Candidate], Awaitable[None]] | None = None


@frozen
class Answer:
    route: Route
    target: Candidate
    attempts: list[AttemptEnded]
    ending: bytes
    """The end of a streamed reply, or all of one that is not streamed."""


@frozen
class Gateway:
    _log: EventLog
    _clock: Clock
    _router: Router
    _providers: Providers
    _health: Health
    _prices: PriceList
    _limiter: RateLimiter
    _http: HttpClient
    _vault: Vault
    _drain: Drain

    def new_request_id(self) -> str:
        return new_id("req", self._clock())

    async def complete(self, call: Call, send: Send = _never_streamed) -> Answer:
        """Every attempt is in the log before this returns, raises a `Refusal` or is cancelled."""
        await self._limiter.admit(call.caller)
        started_at, facts = trio.current_time(), Facts(call.request.model, call.caller.reach)
        deadline = started_at + call.deadline_s
        with trio.CancelScope(shield=True):  # A decision is always followed by an attempt that ends it.
            route, world = await self._router.route(call.request_id, call.caller.id, facts)
        available = [candidate for candidate in route.candidates if not candidate.skipped][:MAX_ATTEMPTS]
        tried: list[tuple[Attempt, AttemptEnded]] = []
        for candidate in available:
            provider = require_provider(world.roster, candidate.provider)
            declared = world.roster.facts(candidate.provider, candidate.model)
            attempt = Attempt(call.request, provider, candidate.model, declared)
            began_at, began_ms = trio.current_time(), self._clock()
            more = False
            try:
                with trio.move_on_at(deadline):
                    if call.on_attempt:
                        await call.on_attempt(len(tried), candidate)
                    if candidate.probe:
                        await self._health.begin_probe(candidate.provider, candidate.model)
                    headers = self._providers.headers_for(provider)
                    await attempt.run(self._http, headers, self._clock, partial(send, candidate))
                attempt.outcome = attempt.outcome or "deadline"
                more = candidate is not available[-1]
            except Exception:
                attempt.outcome = "internal_error"
                raise
            finally:
                with trio.CancelScope(shield=True):
                    ended = await self._settle(call, route, attempt, started_at, began_at, began_ms, more=more)
            tried.append((attempt, ended))
            if ended.outcome == "answered":
                return Answer(route, candidate, [each for _, each in tried], attempt.ending)
            if ended.last:
                break
        raise no_answer(route, tried, self._health.state, self._clock(), self._vault.scrub)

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
            rates = await self._prices.rates(
                provider, attempt.model, attempt.declared, prompt_tokens=usage.prompt, at_ms=began_ms
            )
            nano_usd = rates.nano_usd(usage) if rates else None
        ended = AttemptEnded(
            call.request_id,
            call.caller.id,
            route.combo,
            provider.name,
            attempt.model,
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
            last=not more or attempt.output_sent or outcome in ("answered", "deadline"),
        )
        await self._log.append([ended])
        if verdict := attempt.verdict():
            await self._health.record(provider.name, attempt.model, verdict, began_ms=began_ms, hint_ms=attempt.hint_ms)
        return ended
