"""The price of a model: the owner's if set, else the one in the bundled genai-prices list, else unknown."""

from importlib import import_module
from typing import Any

import trio
from attrs import frozen

from omniroute.base.clock import moment
from omniroute.base.money import to_nano_usd
from omniroute.providers.roster import ModelFacts, Provider
from omniroute.wire.events import Usage

MAX_CACHED_MODELS = 4096


@frozen
class Rates:
    """Billionths of a dollar for a million tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int

    def nano_usd(self, usage: Usage) -> int:
        fresh = usage.input * self.input + usage.output * self.output
        cached = usage.cache_read * self.cache_read + usage.cache_write * self.cache_write
        return (fresh + cached + 500_000) // 1_000_000


class PriceList:
    def __init__(self) -> None:
        self._vendors: list[Any] = []
        self._models: dict[tuple[str, str], Any] = {}

    async def rates(
        self, provider: Provider, model: str, declared: ModelFacts, *, prompt_tokens: int, at_ms: int
    ) -> Rates | None:
        known: dict[str, int] = {}
        if declared.input_price is None or declared.output_price is None:
            known = await self._listed_prices(provider, model, prompt_tokens, at_ms)
        if declared.input_price is not None:  # Listed cache prices belong to the listed input price.
            known = {"input": declared.input_price} | ({"output": known["output"]} if "output" in known else {})
        if declared.output_price is not None:
            known["output"] = declared.output_price
        if declared.cached_price is not None:
            known["cache_read"] = declared.cached_price
        if "input" not in known or "output" not in known:
            return None
        return Rates(**{"cache_read": known["input"], "cache_write": known["input"], **known})

    async def context_tokens(self, provider: Provider, model: str, declared: ModelFacts) -> int | None:
        return declared.context_tokens or getattr(await self._listed(provider, model), "context_window", None)

    async def _listed_prices(self, provider: Provider, model: str, prompt_tokens: int, at_ms: int) -> dict[str, int]:
        if provider.is_free or (provider.preset_name == "openrouter" and model.endswith(":free")):
            return {"input": 0, "output": 0}
        if (listed := await self._listed(provider, model)) is None:
            return {}
        prices = vars(listed.get_prices(moment(at_ms)))
        return {
            name: to_nano_usd(_at_tier(price, prompt_tokens))
            for name in ("input", "output", "cache_read", "cache_write")
            if (price := prices.get(f"{name}_mtok")) is not None
        }

    async def _listed(self, provider: Provider, model: str) -> Any:
        vendor_id = provider.preset.price_list
        if vendor_id is None:
            return None
        if (vendor_id, model) not in self._models:
            if not self._vendors:  # It takes a while and several megabytes, so only when first needed.
                self._vendors = (await trio.to_thread.run_sync(import_module, "genai_prices.data")).providers
            if len(self._models) >= MAX_CACHED_MODELS:
                self._models.clear()
            vendor = next((each for each in self._vendors if each.id == vendor_id), None)
            self._models[vendor_id, model] = vendor and vendor.find_model(model, all_providers=self._vendors)
        return self._models[vendor_id, model]


def _at_tier(price: Any, prompt_tokens: int) -> Any:
    """A prompt above a tier's start pays that tier's price for all its tokens."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if prompt_tokens > tier.start]
    return reached[-1] if reached else getattr(price, "base", price)
