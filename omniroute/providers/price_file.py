"""Reads LiteLLM's price file."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, quoted
from omniroute.base.money import to_nano_usd
from omniroute.wire.prompt import Json, objects

MAX_FILE_BYTES = 64 << 20
MOST_USD_PER_TOKEN = 0.1
_CLASSES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
}
_PRICE = re.compile(rf"({'|'.join(_CLASSES)})(?:_above_([0-9]{{1,6}})k_tokens)?")
_MODES = (None, "chat", "completion", "responses", "embedding")
_ENTRIES = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ANY = msgspec.json.Decoder()


class Listed(Struct, array_like=True, frozen=True):
    tiers: list[tuple[int, dict[str, int]]]
    """The prices that replace the earlier ones above a number of prompt tokens."""
    context_tokens: int | None
    output_tokens: int | None
    vision: bool | None
    tools: bool | None

    def prices(self, prompt_tokens: int) -> dict[str, int]:
        return {name: price for start, own in self.tiers if prompt_tokens > start for name, price in own.items()}


PriceTable = dict[str, dict[str, Listed]]
"""By vendor and model."""


def read_price_file(data: bytes) -> tuple[PriceTable, list[str]]:
    """The table, and what is wrong with the entries that were left out."""
    table: PriceTable = {}
    problems: list[str] = []
    entries = jsonio.decode(_ENTRIES, jsonio.checked_text(data))
    entries.pop("sample_spec", None)
    for name, raw in entries.items():
        entry = jsonio.decode(_ANY, raw)
        if isinstance(entry, dict) and isinstance(alias := entry.get("alias_of"), str) and alias in entries:
            entry = jsonio.decode(_ANY, entries[alias])
        if not isinstance(entry, dict) or entry.get("mode") not in _MODES:
            continue
        try:
            listed = _listed(entry)
        except (ValueError, TypeError, LookupError, OverflowError):
            problems.append(f"{quoted(name)} was left out: a price is not from 0 to {MOST_USD_PER_TOKEN} USD a token")
            continue
        if "input" in listed.prices(0) and isinstance(vendor := entry.get("litellm_provider"), str):
            table.setdefault(vendor, {})[name.removeprefix(f"{vendor}/")] = listed
    if not table:
        raise Refusal(400, "invalid_prices", "; ".join(["The file has no usable token price", *problems[:3]]) + ".")
    return table, problems


def _listed(entry: Json) -> Listed:
    tiers: dict[int, dict[str, int]] = {}
    for floor, holder in [
        (0, entry),
        *((int(tier["range"][0]), tier) for tier in objects(entry.get("tiered_pricing"))),
    ]:
        for field, usd in holder.items():
            if usd is not None and (found := _PRICE.fullmatch(field)):
                if isinstance(usd, bool) or not 0 <= float(usd) <= MOST_USD_PER_TOKEN:
                    raise ValueError
                start = int(found[2]) * 1000 - (entry.get("litellm_provider") == "xai") if found[2] else floor
                tiers.setdefault(start or -1, {})[_CLASSES[found[1]]] = to_nano_usd(float(usd) * 1e6)
    limits = (_only(int, entry.get(f"max_{side}_tokens")) for side in ("input", "output"))
    context, output = (limit if limit and 1 < limit <= 10**9 else None for limit in limits)
    vision, tools = (_only(bool, entry.get(name)) for name in ("supports_vision", "supports_function_calling"))
    return Listed(sorted(tiers.items()), context, output, vision, tools)


def _only(kind: type, value: Any) -> Any:
    return value if type(value) is kind else None
