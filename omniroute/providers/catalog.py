"""What is known of a model: the owner's word, its provider's list, our rules, then the synced and bundled lists."""

import re
import tomllib
from fnmatch import translate
from functools import lru_cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import msgspec
import trio
from attrs import fields_dict

from omniroute.providers.feeds import Feeds, Held
from omniroute.providers.listing import ModelLists
from omniroute.providers.price_file import Listed, PriceTable
from omniroute.providers.roster import ModelFacts, Provider, Roster
from omniroute.wire.kinds import Kind
from omniroute.wire.target import Quirks

CACHED_MODELS = 4096
_RULES = tomllib.loads((files(__package__) / "quirks.toml").read_text("utf-8"))["rule"]
ABILITIES = ("context_tokens", "output_tokens", "vision", "tools")
_CONDITIONS = ("presets", "kinds", "models")
_PATTERNS = [[re.compile("|".join(map(translate, rule.get(key, "*")))) for key in _CONDITIONS] for rule in _RULES]


@lru_cache(maxsize=CACHED_MODELS)
def _by_rules(preset: str | None, kind: Kind, model: str) -> tuple[Quirks, ModelFacts]:
    values = preset or "", kind, model.rpartition("/")[2].lower()
    return _merged(*(number for number, own in enumerate(_PATTERNS) if all(map(re.Pattern.match, own, values))))


@lru_cache(maxsize=CACHED_MODELS)
def _merged(*numbers: int) -> tuple[Quirks, ModelFacts]:
    """Many models meet the same rules, and converting is the slow part."""
    found = dict[str, Any](drop=[])
    for rule in (_RULES[number] for number in numbers):
        found |= {**rule, "drop": [*found["drop"], *rule.get("drop", ())]}
    assert found.keys() <= {*_CONDITIONS, *fields_dict(Quirks), *ABILITIES}
    return msgspec.convert(found, Quirks), msgspec.convert(found, ModelFacts)


def quirks_of(provider: Provider, kind: Kind, model: str) -> Quirks:
    return _by_rules(provider.preset_name, kind, model)[0]


def vendor_of(provider: Provider) -> str:
    """Its name in the synced price file."""
    return provider.preset.litellm_name or provider.preset_name or provider.name


class ModelCatalog:
    def __init__(self, lists: ModelLists, feeds: Feeds) -> None:
        self.lists = lists
        self.synced: Held[PriceTable] = Held(feeds, "prices", PriceTable, {})
        self._vendors: dict[str, Any] = {}
        self.bundled = lru_cache(maxsize=CACHED_MODELS)(self._find_bundled)

    async def load(self, roster: Roster) -> None:
        """Call it before asking anything. The bundled list takes a while and several megabytes, so only if needed."""
        await self.synced.load()
        if not self._vendors and roster.uses_price_list:
            data = await trio.to_thread.run_sync(import_module, "genai_prices.data")
            self._vendors = {vendor.id: vendor for vendor in data.providers}
            self.bundled.cache_clear()

    @property
    def revision(self) -> tuple[int, ...]:
        """Changes whenever an answer may have, the roster aside."""
        return self.lists.revision, id(self.synced.content), len(self._vendors)

    def synced_entry(self, provider: Provider, model: str) -> Listed | None:
        return self.synced.content.get(vendor_of(provider), {}).get(model)

    def ability(self, name: str, roster: Roster, provider: Provider, model: str) -> Any:
        """One of `ABILITIES`, or `None` if nobody says."""
        ruled = _by_rules(provider.preset_name, provider.kind, model)[1]
        synced = self.synced_entry(provider, model)
        for facts in (roster.facts(provider.name, model), self.lists.facts(provider, model), ruled, synced):
            if (value := getattr(facts, name, None)) is not None:
                return value
        if name == "context_tokens":
            return getattr(self.bundled(provider.preset.price_list, model), "context_window", None)
        return None

    def _find_bundled(self, vendor_id: str | None, model: str) -> Any:
        vendor = self._vendors.get(vendor_id or "")
        return vendor and vendor.find_model(model, all_providers=list(self._vendors.values()))
