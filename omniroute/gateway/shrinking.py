"""Compression's place in a request: the choice of a recipe before routing, and the account of it with the answer."""

import logging

from attrs import evolve, frozen

from omniroute.compression.compressor import Compression, Compressor
from omniroute.compression.savings import Compressed
from omniroute.gateway.call import Call
from omniroute.routing.router import Router
from omniroute.spend.attempts import AttemptEnded
from omniroute.wire.reply import BYTES_PER_TOKEN, Usage

logger = logging.getLogger(__name__)


@frozen
class Shrinker:
    _compressor: Compressor
    _router: Router

    async def shrink(self, call: Call) -> tuple[Call, Compression | None]:
        settings = self._compressor.settings
        if not settings.state.values.enabled or call.request.format == "embeddings":
            return call, None
        combo = (await self._router.world()).planner.plan(call.request.model, call.caller.reach).combo
        names, mode = ((combo.id, combo.name), combo.config.compression_mode) if combo else ((), None)
        if (choice := settings.choose(call.wishes.compression, names, mode)) is None:
            return call, None
        try:
            done = await self._compressor.compress(call.request, choice, call.caller)
        except Exception as error:  # Its text may quote the request.
            logger.error("a request is sent as it is, after a %s in compression", type(error).__name__)
            return call, None
        call.notices["x-omniroute-compression"] = done.header
        return evolve(call, request=done.request), done


def account(done: Compression, answer: AttemptEnded) -> list[object]:
    """What went would have been billed as the rest of the prompt was, mostly at the cached price in a long
    conversation. If history was rewritten, all that missed the cache is counted against the saving."""
    if answer.outcome != "answered":
        return []
    saved = {engine: size // BYTES_PER_TOKEN for engine, size in done.saved_bytes.items()}
    usage, rates, nano_usd = answer.usage, answer.rates, None
    if rates and usage.prompt:
        prompt_cost = rates.nano_usd(usage._replace(output=0))
        if done.rewrote_history:
            nano_usd = rates.nano_usd(Usage(cache_read=usage.prompt + sum(saved.values()))) - prompt_cost
        else:
            nano_usd = prompt_cost * sum(saved.values()) // usage.prompt
    recipe = done.choice.recipe
    return [
        Compressed(
            *(answer.request_id, answer.caller_id, answer.provider, recipe.mode, recipe.pipeline_id),
            *(done.tokens_before, saved, done.duration_us, done.failures),
            None if answer.estimated else usage,
            nano_usd,
        )
    ]
