"""The price of a model: the owner's if set, else the synced one, else that bundled from genai-prices, else unknown."""

from typing import Any, NamedTuple

from attrs import frozen

from omniroute.base.clock import moment
from omniroute.base.money import to_nano_usd
from omniroute.providers.catalog import ModelCatalog
from omniroute.providers.roster import Provider, Roster
from omniroute.wire.reply import Usage


class Rates(NamedTuple):
    """Billionths of a dollar for a million tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int

    def nano_usd(self, usage: Usage) -> int:
        fresh = usage.input * self.input + usage.output * self.output
        cached = usage.cache_read * self.cache_read + usage.cache_write * self.cache_write
        for_an_hour = usage.cache_write_1h * (self.cache_write_1h - self.cache_write)
        return (fresh + cached + for_an_hour + 500_000) // 1_000_000

    def saving(self, usage: Usage) -> int:
        """What the provider's prompt cache took off the bill. Writing to it costs extra, so this may be negative."""
        if not (usage.cache_read or usage.cache_write):
            return 0
        return self.nano_usd(Usage(usage.prompt, usage.output)) - self.nano_usd(usage)

    @property
    def blended(self) -> int:
        """One figure by which to compare models."""
        return (6 * self.input + 4 * self.output) // 10


@frozen
class PriceList:
    _catalog: ModelCatalog

    def rates(
        self,
        roster: Roster,
        provider_name: str,
        model: str,
        *,
        at_ms: int,
        prompt_tokens: int = 0,
        input_only: bool = False,
    ) -> Rates | None:
        known: dict[str, int] = {}
        provider, declared = roster.get(provider_name), roster.facts(provider_name, model)
        if provider and (declared.input_price is None or declared.output_price is None):
            known = self._listed_prices(provider, model, prompt_tokens, at_ms)
        if declared.input_price is not None:  # Listed cache prices belong to the listed input price.
            known = {"input": declared.input_price} | ({"output": known["output"]} if "output" in known else {})
        own = {
            "output": declared.output_price,
            "cache_read": declared.cached_price,
            "cache_write": declared.cache_write_price,
        }
        known |= {name: price for name, price in own.items() if price is not None}
        if "input" not in known or not ("output" in known or input_only):
            return None
        write = known.get("cache_write", known["input"])
        return Rates(
            **{"output": 0, "cache_read": known["input"], "cache_write": write, "cache_write_1h": write, **known}
        )

    def _listed_prices(self, provider: Provider, model: str, prompt_tokens: int, at_ms: int) -> dict[str, int]:
        if provider.is_free or model.endswith(provider.preset.free_suffixes):
            return {"input": 0, "output": 0}
        if synced := self._catalog.synced_entry(provider, model):
            return synced.prices(prompt_tokens)
        if (listed := self._catalog.bundled(provider.preset.price_list, model)) is None:
            return {}
        prices = vars(listed.get_prices(moment(at_ms)))
        return {
            name: to_nano_usd(_at_tier(price, prompt_tokens))
            for name in Rates._fields
            if (price := prices.get(f"{name}_mtok")) is not None
        }


def _at_tier(price: Any, prompt_tokens: int) -> Any:
    """A prompt above a tier's start pays that tier's price for all its tokens."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if prompt_tokens > tier.start]
    return reached[-1] if reached else getattr(price, "base", price)
