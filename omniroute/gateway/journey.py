"""One request's attempts: each is queued, reserved for, logged, sent and settled."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial

import trio
from attrs import evolve, frozen

from omniroute.base.clock import Clock
from omniroute.base.drain import Drain
from omniroute.gateway.attempt import Attempt, Line
from omniroute.gateway.cache import Kept
from omniroute.gateway.call import Call, Send, never_streamed
from omniroute.gateway.purse import Purse
from omniroute.gateway.settlement import Timing, settled
from omniroute.gateway.targets import Targets
from omniroute.gateway.throttle import Throttle
from omniroute.providers.http import HttpClient
from omniroute.providers.registry import Providers, require_provider
from omniroute.routing.gauges import Gauges
from omniroute.routing.health import Finding, Health
from omniroute.routing.options import Config
from omniroute.routing.plan import Candidate, Plan
from omniroute.routing.router import RouteDecided
from omniroute.spend.attempts import AttemptEnded, Outcome, RequestFailed, Reserved
from omniroute.spend.budgets import Budgets
from omniroute.spend.ledger import Hold, Ledger
from omniroute.wire.inbound import Inbound
from omniroute.wire.target import Target, Unfit

MAX_CALLS = 30
MAX_REMEDIES = 3
"""On one target, each without something that it has refused."""
_ABOUT_THE_KEY = (401, 402, 403, 404, 429)
_USUAL = Config()


@frozen
class Services:
    clock: Clock
    providers: Providers
    health: Health
    gauges: Gauges
    targets: Targets
    throttle: Throttle
    budgets: Budgets
    ledger: Ledger
    http: HttpClient
    drain: Drain


class Journey:
    def __init__(self, services: Services, call: Call, decided: RouteDecided, plan: Plan) -> None:
        self.call = call
        self.route = decided.route
        self.config = plan.combo.config if plan.combo else _USUAL
        self.tried: list[tuple[Attempt, AttemptEnded]] = []
        self.records_replies = False
        self.with_answer: Callable[[AttemptEnded], list[object]] = lambda answer: []
        """Events to commit with the final answer."""
        self.without_images: Callable[[Inbound], Awaitable[Inbound]] | None = None
        """Gives the request for a target that takes none, or raises `Unfit`."""
        self.calls_to_come = 1
        """That an ensemble plans, and among which a budget is shared."""
        self.panel: trio.CancelScope | None = None
        """While a fusion's members are asked. What it cancels was not needed."""
        purse = Purse(
            services.budgets,
            services.ledger,
            services.gauges.prices,
            call,
            self.route,
            plan.roster,
            decided.now_ms,
            self.config.queue_timeout_ms / 1000,
        )
        self.purse = purse if purse.budgets() else None
        self._services = services
        self._decided = decided
        self._plan = plan
        self._route_logged = False
        self._logging_route: trio.Event | None = None
        self._calls = 0
        self._most_calls = MAX_CALLS
        self._started_at = trio.current_time()
        self._deadline = self._started_at + min(call.deadline_s, (self.config.timeout_ms or float("inf")) / 1000)

    @property
    def can_go_on(self) -> bool:
        spoken = bool(self.tried) and self.tried[-1][0].output_sent
        return not spoken and self._calls < self._most_calls and trio.current_time() < self._deadline

    async def first_answer(
        self, request: Inbound, candidates: Sequence[Candidate], send: Send = never_streamed, *, final: bool = True
    ) -> Attempt | None:
        """Tries them in turn with no pause. Those that may do better later are tried again if the combo says so."""
        waiting, fell_back = deque(candidates), False
        for retries_left in range(self.config.max_retries, -1, -1):
            worth_retrying, ruled_out = [], set[str]()
            while waiting and self.can_go_on:
                if (candidate := waiting.popleft()).target in ruled_out:
                    continue
                try:
                    fitted = await self._fitted(request, candidate) if self.without_images else request
                except Unfit as unfit:
                    await self._pass_over(request, candidate, unfit, fell_back=fell_back)
                    fell_back = True
                    ruled_out.add(candidate.target)
                    continue
                attempt = await self._attempt(fitted, candidate, None, send, final=final, fell_back=fell_back)
                for _ in range(MAX_REMEDIES):
                    if not (self.can_go_on and (remedied := attempt.remedied())):
                        break
                    attempt = await self._attempt(fitted, candidate, remedied, send, final=final, fell_back=fell_back)
                if attempt.outcome == "answered":
                    return attempt
                fell_back = True
                if (
                    attempt.status not in _ABOUT_THE_KEY and attempt.outcome != "busy"
                ):  # Another key would fare the same.
                    ruled_out.add(candidate.target)
                if attempt.verdict() == "failed":
                    worth_retrying.append(candidate)
            if not (retries_left and worth_retrying and self.can_go_on):
                break
            await trio.sleep_until(min(self._deadline, trio.current_time() + self.config.retry_delay_ms / 1000))
            waiting.extend(worth_retrying)
        return None

    async def aside(self, request: Inbound, candidates: Sequence[Candidate]) -> Attempt | None:
        """A call on the request's behalf, which is paid for like its own but uses up none of its tries."""
        self._most_calls += 1
        return await self.first_answer(request, candidates, final=False)

    async def reuse(self, kept: Kept) -> Attempt:
        attempt = Attempt(self.call.request, kept.candidate, kept.provider, kept.target)
        attempt.reuse(kept.body, kept.usage, self.call.request_id, self._services.clock())
        attempt.recording = [kept.body]
        await self._settle(attempt, None, trio.current_time(), self._services.clock(), final=True, fell_back=False)
        return attempt

    async def close(self, code: str | None) -> None:
        """Records why it failed, unless it has its answer. With no code it was cancelled."""
        self._services.ledger.forget(self.call.request_id)
        if not (self.tried and self.tried[-1][1].final):
            took_ms = round((trio.current_time() - self._started_at) * 1000)
            code = code or self._cancelled()
            await self._commit(
                RequestFailed(self.call.request_id, self.call.caller.id, self.route.combo, took_ms, code)
            )

    async def _fitted(self, request: Inbound, candidate: Candidate) -> Inbound:
        roster = self._plan.roster
        provider = require_provider(roster, candidate.provider)
        sees = self._services.gauges.catalog.ability("vision", roster, provider, candidate.model)
        if sees is False and request.has_images and self.without_images:
            return await self.without_images(request)
        return request

    async def _pass_over(self, request: Inbound, candidate: Candidate, unfit: Unfit, *, fell_back: bool) -> None:
        services, roster = self._services, self._plan.roster
        provider = require_provider(roster, candidate.provider)
        target = services.targets.describe(request, self.call.caller.id, roster, provider, candidate.model)
        attempt = Attempt(request, candidate, provider, target)
        attempt.outcome, attempt.dropped = "unfit", [unfit.what]
        await self._settle(attempt, None, trio.current_time(), services.clock(), final=False, fell_back=fell_back)

    async def _attempt(
        self, request: Inbound, candidate: Candidate, target: Target | None, send: Send, *, final: bool, fell_back: bool
    ) -> Attempt:
        services, roster = self._services, self._plan.roster
        provider = require_provider(roster, candidate.provider)
        target = target or services.targets.describe(
            request, self.call.caller.id, roster, provider, candidate.model, always_limited=bool(self.purse)
        )
        attempt, hold, meter = (
            Attempt(request, candidate, provider, target),
            None,
            services.gauges.meter(candidate.seat),
        )
        began_at, began_ms = trio.current_time(), services.clock()
        meter.in_flight += 1
        try:
            with ExitStack() as places, trio.move_on_at(self._deadline):
                if not await services.throttle.enter(
                    places, candidate, provider, self.route.combo, self.config, services.health.profile
                ):
                    attempt.outcome = "busy"
                elif self.purse:
                    hold = await self.purse.reserve(attempt, self.calls_to_come)
                if attempt.outcome is None:
                    attempt.prepare()
                if attempt.outcome is None:
                    await self._announce(attempt, hold)
                    began_at, began_ms = trio.current_time(), services.clock()
                    await self._run(attempt, send)
            attempt.outcome = attempt.outcome or "deadline"
        except Exception:
            attempt.outcome = "internal_error"
            raise
        finally:
            meter.in_flight -= 1
            await self._settle(attempt, hold, began_at, began_ms, final=final, fell_back=fell_back)
        return attempt

    async def _announce(self, attempt: Attempt, hold: Hold | None) -> None:
        """Nothing is sent that the log does not know of."""
        call, candidate = self.call, attempt.candidate
        call.notices.pop("x-omniroute-output-limit", None)
        if hold:
            if hold.output_tokens not in (0, attempt.request.output_limit):
                call.notices["x-omniroute-output-limit"] = str(hold.output_tokens)
            subject = call.request_id, call.caller.id, self.route.combo, *candidate[:3]
            await self._commit(Reserved(hold.slot, *subject, hold.nano_usd), happened=False)
        elif not self._route_logged:
            await self._commit(happened=False)
        if call.on_attempt:
            await call.on_attempt(self._calls, candidate)
        if candidate.probe:
            await self._services.health.begin_probe(candidate.provider, candidate.seat)
        self._calls += 1

    async def _run(self, attempt: Attempt, send: Send) -> None:
        services, provider, candidate = self._services, attempt.provider, attempt.candidate
        timeouts = self._plan.roster.facts(provider.name, candidate.model).timeouts
        if self.config.target_timeout_ms:
            timeouts = evolve(timeouts, first_output_s=self.config.target_timeout_ms / 1000)
        line = Line(
            services.providers.headers_for(provider, provider.key(candidate.key)),
            services.providers.proxy_for(provider),
            timeouts,
        )
        attempt.recording = [] if self.records_replies else None
        await attempt.run(self.call.request_id, services.http, line, services.clock, partial(send, attempt))

    def _cancelled(self) -> Outcome:
        if self.panel and self.panel.cancel_called:
            return "not_needed"
        return "daemon_stopped" if self._services.drain.cut_short else "caller_left"

    async def _settle(
        self, attempt: Attempt, hold: Hold | None, began_at: float, began_ms: int, *, final: bool, fell_back: bool
    ) -> None:
        services, attempt.outcome = self._services, attempt.outcome or self._cancelled()
        timing = Timing(self._started_at, began_at, began_ms)
        ended = settled(self._decided, self._plan, services.gauges.prices, attempt, hold, timing, final, fell_back)
        self.tried.append((attempt, ended))
        await self._commit(*self.with_answer(ended) if ended.final else (), ended=ended, hold=hold)
        if verdict := attempt.verdict():
            seat, now_ms = attempt.candidate.seat, services.clock()
            meter, times = services.gauges.meter(seat), (ended.duration_ms, ended.first_output_ms)
            meter.observe(now_ms, ended.outcome, ended.status, *times, ended.usage.output)
            meter.note_headers(attempt.headers, now_ms)
            if ended.final:
                conversation = ended.traits.conversation
                services.gauges.note_answer(self._plan.combo, seat, conversation, now_ms, counted=not fell_back)
            await services.health.record(Finding(ended.provider, seat, verdict, began_ms, attempt.hint_ms))

    async def _commit(
        self, *events: object, ended: AttemptEnded | None = None, hold: Hold | None = None, happened: bool = True
    ) -> None:
        """The route goes with the first commit that succeeds. What has `happened` since is not lost by a failed one."""
        record = self._services.ledger.record
        with trio.CancelScope(shield=True):
            while self._logging_route is not None:  # Another member of a fusion is at it.
                await self._logging_route.wait()
            if not self._route_logged:
                self._logging_route = done = trio.Event()
                try:
                    await record([self._decided, *events], ended, hold)
                    self._route_logged = True
                finally:
                    self._logging_route = None
                    done.set()
            elif events or ended:
                await record(events, ended, hold, begun=happened)
