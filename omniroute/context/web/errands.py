"""Runs a search or a fetch as the gateway runs a model: with fallback, breakers, budgets and a row of usage."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.base.clock import Clock, iso, new_id
from omniroute.base.errors import Refusal
from omniroute.base.money import dollars, to_nano_usd
from omniroute.routing.health import Finding, Health, Verdict
from omniroute.spend.attempts import AttemptEnded, Outcome, RequestFailed, Reserved, Traits
from omniroute.spend.budgets import Budget, Budgets
from omniroute.spend.ledger import Hold, Ledger, Need, OverBudget
from omniroute.spend.rates import RateLimiter
from omniroute.wire.reply import Usage

T = TypeVar("T")
KEY = "default"
BUDGET_PATIENCE_S = 10
_VERDICTS: dict[str, tuple[Outcome, Verdict]] = {
    "unreachable": ("unreachable", "failed"),
    "timeout": ("first_output_timeout", "failed"),
    "invalid_reply": ("invalid_reply", "failed"),
    "source_failed": ("http_error", "failed"),
    "rate_limited": ("http_error", "rate_limited"),
    "source_refused_key": ("http_error", "key_refused"),
}


class Runner(NamedTuple, Generic[T]):
    name: str
    price_usd: float | None
    run: Callable[[], Awaitable[tuple[T, float | None]]]
    """Also gives the cost, if the service states one."""
    is_ours: bool = False
    """Its failures are some site's, so it has no breaker."""


class Done(NamedTuple, Generic[T]):
    id: str
    by: str
    result: T
    nano_usd: int | None


@frozen
class Errands:
    _health: Health
    _budgets: Budgets
    _ledger: Ledger
    _limiter: RateLimiter
    _clock: Clock

    async def first_answer(self, caller: Caller, job: str, runners: Sequence[Runner[T]]) -> Done[T]:
        await self._limiter.prepare(caller)
        self._limiter.admit(caller)
        id, began_ms, refusals, code = new_id("req", self._clock()), self._clock(), list[Refusal](), "caller_left"
        try:
            for runner in runners:
                try:
                    return await self._attempt(id, began_ms, caller, job, runner, fell_back=bool(refusals))
                except Refusal as refusal:
                    refusals.append(refusal)
                    if refusal.details.get("final"):
                        break
            first = refusals[0]
            code, message = f"http_{first.status}", " ".join(each.message for each in refusals)
            raise Refusal(first.status, first.code, message, retry_after_s=first.retry_after_s)
        except (Refusal, trio.Cancelled):
            with trio.CancelScope(shield=True):
                await self._ledger.record(
                    [RequestFailed(id, caller.id, None, self._clock() - began_ms, code)], begun=bool(refusals)
                )
            raise

    async def _attempt(
        self, id: str, first_ms: int, caller: Caller, job: str, runner: Runner[T], *, fell_back: bool
    ) -> Done[T]:
        seat, price = f"{runner.name}:{KEY}/{job}", None if runner.price_usd is None else to_nano_usd(runner.price_usd)
        await self._check_health(runner.name, seat)
        hold, began_ms = await self._reserve(id, caller, runner.name, price), self._clock()
        outcome: Outcome = "caller_left"
        verdict: Verdict | None = None
        cost: int | None = 0
        status, wait_s = None, None
        try:
            if hold:
                await self._ledger.record([Reserved(hold.slot, id, caller.id, None, runner.name, job, KEY, price or 0)])
            result, stated_usd = await runner.run()
            outcome, verdict, status = "answered", "answered", 200
            return Done(id, runner.name, result, cost := price if stated_usd is None else to_nano_usd(stated_usd))
        except Refusal as refusal:
            outcome, verdict = _VERDICTS.get(refusal.code, ("http_error", "refused"))
            status, wait_s = refusal.details.get("status"), refusal.retry_after_s
            raise
        finally:
            may_be_billed = outcome in ("caller_left", "first_output_timeout", "invalid_reply")
            ended = AttemptEnded(
                *(id, caller.id, None, runner.name, job, KEY, outcome, status),
                offset_ms=began_ms - first_ms,
                duration_ms=self._clock() - began_ms,
                first_output_ms=None,
                usage=Usage(),
                estimated=False,
                rates=None,
                nano_usd=cost,
                unconfirmed_nano_usd=hold.nano_usd if hold and may_be_billed else 0,
                final=outcome == "answered",
                fell_back=fell_back,
                traits=Traits(),
                cache_marked=False,
                slot=hold.slot if hold else None,
                dropped=(),
            )
            with trio.CancelScope(shield=True):
                await self._ledger.record([], ended, hold)
                if verdict and not runner.is_ours:
                    await self._health.record(Finding(runner.name, seat, verdict, began_ms, wait_s and wait_s * 1000))

    async def _check_health(self, name: str, seat: str) -> None:
        standing, until_ms = self._health.state.standing(name, seat, self._clock())
        if until_ms:
            why = {"breaker_open": "has failed too often", "key_refused": "refused its key", "resting": "is limited"}
            message = f"{name} {why[standing]}, and is not tried before {iso(until_ms)}."
            raise Refusal(503, standing, message, retry_after_s=(until_ms - self._clock()) // 1000 + 1)
        if standing == "probe":
            await self._health.begin_probe(name, seat)

    async def _reserve(self, id: str, caller: Caller, name: str, price: int | None) -> Hold | None:
        def hard() -> list[Budget]:
            return [each for each in self._budgets.of(caller) if each.action != "alert"]

        if price == 0 or not (binding := hard()):
            return None
        if price is None:
            cure = f"omniroute sources set {name} priceUsd=USD"
            raise Refusal(402, "price_unknown", f"{name} has no price, which {binding[0].title} needs: `{cure}`.")
        try:
            return await self._ledger.reserve(id, caller.id, hard, Need(price, 0, 0, 0), BUDGET_PATIENCE_S)
        except OverBudget as over:
            message = f"A call of {name} costs {dollars(price)}, which {over.budget.title} does not have left."
            raise Refusal(429, "budget_exceeded", message) from None
