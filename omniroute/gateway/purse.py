"""One request's dealings with the budgets: what each of its calls may cost, and whether it may go."""

import trio
from attrs import define, evolve

from omniroute.base.clock import iso
from omniroute.base.errors import Refusal
from omniroute.base.money import NANO_PER_USD, dollars
from omniroute.gateway.attempt import Attempt
from omniroute.gateway.call import Call
from omniroute.providers.roster import Roster
from omniroute.routing.decision import Route
from omniroute.routing.plan import Candidate
from omniroute.spend.budgets import EVERYONE, Budget, Budgets
from omniroute.spend.ledger import Hold, Ledger, Need, OverBudget
from omniroute.spend.prices import PriceList, Rates

LEAST_USEFUL_TOKENS = 64
UNASKED_TOKENS = 32_000
UNASKED_TOKENS_IF_CAP_UNKNOWN = 16_384
UNASKED_SHARES, MODEST_TOKENS = 4, 4096
"""A request that names no limit leaves room for others, unless that would cut it below so many tokens."""
CHEAP_RATE = NANO_PER_USD
"""For a million tokens, blended. A model at or below it is cheap whatever else its combo holds."""


@define
class Purse:
    _budgets: Budgets
    _ledger: Ledger
    _prices: PriceList
    _call: Call
    _route: Route
    _roster: Roster
    _now_ms: int
    _patience_s: float
    """What is left of the time that the request may wait for other calls' reservations."""

    def budgets(self) -> list[Budget]:
        found, own = self._budgets.of(self._call.caller), self._call.wishes.budget_nano_usd
        return found if own is None else [*found, Budget("request", self._call.request_id, own, 0)]

    async def warn(self) -> None:
        if nearly := await self._ledger.warnings(self.budgets):
            self._call.notices["x-omniroute-budget-warning"] = ", ".join(budget.title for budget in nearly)

    async def reserve(self, attempt: Attempt, calls_to_come: int) -> Hold | None:
        """Holds the attempt's output to what was reserved, or else gives it its outcome."""
        call, request = self._call, attempt.request
        prompt_tokens = request.estimate_prompt_tokens()
        rates = self._rates(attempt.candidate, prompt_tokens)

        def hard() -> list[Budget]:
            return [each for each in self.budgets() if self._binds(each, rates)]

        if not (binding := hard()) or (rates and not (rates.input or rates.output)):
            return None
        if rates is None:
            cure = f"omniroute models set {attempt.candidate.target} --input-price USD --output-price USD"
            attempt.outcome, attempt.dropped = "unpriced", [binding[0].title]
            attempt.refusal = Refusal(402, "price_unknown", f"Give it one, or 0 if it is free: `{cure}`")
            return None
        need, began_at = _need(attempt, rates, prompt_tokens, calls_to_come), trio.current_time()
        try:
            hold = await self._ledger.reserve(call.request_id, call.caller.id, hard, need, self._patience_s)
        except OverBudget as over:
            attempt.outcome, attempt.dropped, attempt.refusal = "over_budget", [over.budget.title], self._refusal(over)
            return None
        finally:
            self._patience_s = max(0, self._patience_s - (trio.current_time() - began_at))
        if hold.output_tokens:
            attempt.target = evolve(attempt.target, max_output_tokens=hold.output_tokens, needs_limit=True)
        return hold

    def _rates(self, candidate: Candidate, prompt_tokens: int = 0) -> Rates | None:
        input_only = self._call.request.format == "embeddings"
        return self._prices.rates(
            self._roster,
            candidate.provider,
            candidate.model,
            at_ms=self._now_ms,
            prompt_tokens=prompt_tokens,
            input_only=input_only,
        )

    def _binds(self, budget: Budget, rates: Rates | None) -> bool:
        """A guard that degrades is a hard budget for all but the models that it degrades to."""
        if budget.action != "degrade" or budget.tier == "free" or rates is None:
            return budget.action != "alert"
        if rates.blended <= CHEAP_RATE:
            return False
        members = (each for each in self._route.candidates if each.until_ms or not each.skipped)  # Well or not.
        others = [own.blended for each in members if (own := self._rates(each))]
        return not (others and rates.blended <= min(others) < max(others))

    def _refusal(self, over: OverBudget) -> Refusal:
        budget = over.budget
        message = f"The smallest useful call needs {dollars(over.needed)}"
        if budget.holder != EVERYONE or self._call.caller.sees_everyone:
            state = "not reserved" if over.only_held else "left"
            message += f", and {dollars(over.left)} of {dollars(budget.nano_usd)} is {state}"
        if over.only_held:
            return Refusal(429, "budget_reserved", message, retry_after_s=5)
        if budget.resets_ms is None:
            return Refusal(402 if budget.name == "request" else 429, "budget_exceeded", message)
        wait_s = max(1, (budget.resets_ms - self._now_ms) // 1000)
        return Refusal(429, "budget_exceeded", f"{message}. It resets at {iso(budget.resets_ms)}", retry_after_s=wait_s)


def _need(attempt: Attempt, rates: Rates, prompt_tokens: int, calls_to_come: int) -> Need:
    """At worst the whole prompt is written to the provider's cache."""
    request, cap = attempt.request, attempt.target.max_output_tokens
    for_an_hour = rates.cache_write_1h > rates.cache_write and request.mentions(b'"1h"')
    prompt_nano_usd = -(
        -prompt_tokens * max(rates.input, rates.cache_write_1h if for_an_hour else rates.cache_write) // 1_000_000
    )
    if request.format == "embeddings":
        return Need(prompt_nano_usd, 0, 0, 0)
    wanted = request.output_limit or (UNASKED_TOKENS if cap else UNASKED_TOKENS_IF_CAP_UNKNOWN)
    wanted = min(wanted, cap or wanted)
    least = min(wanted, request.thinking_tokens() + LEAST_USEFUL_TOKENS)
    need = Need(prompt_nano_usd, rates.output * request.choices(), wanted, least, calls_to_come)
    return (
        need
        if request.output_limit or calls_to_come > 1
        else evolve(need, shares=UNASKED_SHARES, modest_tokens=MODEST_TOKENS)
    )
