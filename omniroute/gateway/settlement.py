"""Prices an attempt that has ended, and makes its record."""

from typing import NamedTuple

import trio

from omniroute.gateway.attempt import Attempt
from omniroute.routing.plan import Plan
from omniroute.routing.router import RouteDecided
from omniroute.spend.attempts import AttemptEnded
from omniroute.spend.ledger import Hold
from omniroute.spend.prices import PriceList


class Timing(NamedTuple):
    """The first two are on Trio's clock, and the last on the wall's."""

    request_began_at: float
    began_at: float
    began_ms: int


def settled(
    decided: RouteDecided,
    plan: Plan,
    prices: PriceList,
    attempt: Attempt,
    hold: Hold | None,
    timing: Timing,
    final: bool,
    fell_back: bool,
) -> AttemptEnded:
    assert attempt.outcome is not None
    (usage, estimated), candidate, traits = attempt.usage(), attempt.candidate, decided.facts.traits
    rates, nano_usd, first_output_at = None, None if any(usage) else 0, attempt.first_output_at
    if any(usage):
        rates = prices.rates(
            plan.roster, *candidate[:2], at_ms=timing.began_ms, prompt_tokens=usage.prompt, input_only=traits.embeddings
        )
        nano_usd = rates.nano_usd(usage) if rates else None
    return AttemptEnded(
        decided.request_id,
        decided.caller_id,
        decided.route.combo,
        *candidate[:3],
        attempt.outcome,
        attempt.status,
        offset_ms=round((timing.began_at - timing.request_began_at) * 1000),
        duration_ms=round((trio.current_time() - timing.began_at) * 1000),
        first_output_ms=None if first_output_at is None else round((first_output_at - timing.began_at) * 1000),
        usage=usage,
        estimated=estimated,
        rates=rates,
        nano_usd=nano_usd,
        unconfirmed_nano_usd=max(0, hold.nano_usd - (nano_usd or 0)) if hold and attempt.may_run_on else 0,
        final=final and attempt.outcome in ("answered", "reused"),
        fell_back=fell_back,
        traits=traits,
        cache_marked=attempt.request.marks_cache(),
        slot=hold.slot if hold else None,
        dropped=tuple(attempt.dropped),
    )
