"""What a model's name leads to, before anything is known of the request or of health."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple
from zlib import crc32

from attrs import Factory, frozen

from omniroute.access.callers import Reach
from omniroute.base.errors import Refusal, quoted
from omniroute.providers.registry import split_target
from omniroute.providers.roster import Roster
from omniroute.routing.book import NESTED, Combo, ComboBook, Step
from omniroute.routing.combos import judge_of
from omniroute.routing.options import ENSEMBLES, Config

Skip = Literal[
    "not_allowed", "not_set_up", "no_key", "combo_off", "breaker_open", "resting", "key_refused", "too_long",
    "no_vision", "no_tools",
]  # fmt: skip
JUDGE = -1
CACHED_PLANS = 256
AUTO_MODELS = {
    "auto": Config(),
    "auto/coding": Config(mode_pack="quality-first"),
    "auto/smart": Config(mode_pack="quality-first"),
    "auto/fast": Config(mode_pack="ship-fast"),
    "auto/cheap": Config(mode_pack="cost-saver"),
    "auto/offline": Config(mode_pack="offline-friendly"),
    "auto/lkgp": Config(router_strategy="lkgp"),
}


class Candidate(NamedTuple):
    """One model on one provider key."""

    provider: str
    model: str
    key: str = ""
    voice: int = 0
    """Which of the combo's own steps it stems from, or `JUDGE`."""
    skipped: Skip | None = None
    until_ms: int | None = None
    """When the reason for skipping it ends, if that is known."""
    probe: bool = False

    @property
    def target(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def seat(self) -> str:
        return seat_of(self.provider, self.key, self.model)


def seat_of(provider: str, key: str, model: str) -> str:
    return f"{provider}:{key}/{model}"


@frozen(eq=False)
class Plan:
    combo: Combo | None
    candidates: tuple[Candidate, ...]
    roster: Roster
    memo: dict[str, Any] = Factory(dict)
    """For whoever works out facts about its candidates that seldom change."""

    @cached_property
    def seats(self) -> list[str]:
        return [candidate.seat for candidate in self.candidates]

    @cached_property
    def seat_hashes(self) -> list[int]:
        return [crc32(seat.encode()) for seat in self.seats]

    @cached_property
    def members(self) -> list[int]:
        """For each candidate, the first one that differs from it by its key alone."""
        first: dict[tuple[str, int], int] = {}
        return [first.setdefault((each.target, each.voice), index) for index, each in enumerate(self.candidates)]

    @cached_property
    def has_spare_keys(self) -> bool:
        return len(set(self.members)) < len(self.members)

    @cached_property
    def good_at(self) -> list[tuple[str, ...]]:
        return [self.roster.facts(each.provider, each.model).good_at for each in self.candidates]


class Planner:
    """Plans are worked out once for as long as the combos and the roster stay as they are."""

    def __init__(self, book: ComboBook, roster: Roster) -> None:
        self.book = book
        self.roster = roster
        self.plan = lru_cache(maxsize=CACHED_PLANS)(self._plan)

    def _plan(self, name: str, reach: Reach | None) -> Plan:
        """Raises a `Refusal` if the name leads nowhere."""
        combo = self._combo(name)
        if combo and not combo.active:
            raise Refusal(404, "combo_off", f"The combo {quoted(combo.name)} is switched off.", field="model")
        steps = list(enumerate(combo.steps if combo else [self._single_target(name)]))
        steps += [(JUDGE, judge_of(combo))] if combo and combo.strategy == "fusion" else []
        apart = combo is not None and combo.strategy in ENSEMBLES
        granted = reach is None or (combo is not None and name not in AUTO_MODELS and reach.has_combo(combo.name))
        found: dict[object, Candidate] = {}
        unfolded: set[str] = set()
        for voice, step in steps:
            for member in self._unfold(step, set() if apart else unfolded):
                for each in self._on_each_key(member, voice):
                    if reach and not (
                        (granted or reach.has_model(*each[:2])) and reach.has_connection(each.provider, each.key)
                    ):
                        each = each._replace(skipped="not_allowed")
                    if each.skipped != "not_allowed" or name not in AUTO_MODELS:
                        found.setdefault((each.seat, voice * apart), each)
        if all(each.skipped == "not_allowed" for each in found.values()):
            raise Refusal(403, "model_not_allowed", f"This key may not use {quoted(name)}.", field="model")
        return Plan(combo, tuple(found.values()), self.roster)

    def _combo(self, name: str) -> Combo | None:
        combos = self.book.by_name
        if combo := combos.get(name) or combos.get(name.removeprefix(f"{NESTED}/")):
            return combo
        if name in AUTO_MODELS:
            return Combo(name, name, "auto", self._every_chat_model(), AUTO_MODELS[name])
        matching = [
            (len(glob), each) for each in self.book.active() for glob in each.config.matches if fnmatchcase(name, glob)
        ]
        return max(matching, key=lambda match: match[0])[1] if matching else None

    def _every_chat_model(self) -> tuple[Step, ...]:
        """Those that the owner has named. A provider's own list holds models that nobody would want picked."""
        steps = [step for combo in self.book.active() for step in combo.steps]
        steps += [
            Step(each.name, key.default_model) for each in self.roster.all() for key in each.keys if key.default_model
        ]
        listed = {step.target for step in steps}
        steps += [Step(*split_target(target, field="model")) for target in self.roster.models if target not in listed]
        if usable := tuple(
            step for step in steps if self.roster.get(step.provider) and "embed" not in step.model.lower()
        ):
            return usable
        message = "auto picks among the models that you have named, and there are none. See `omniroute combos create`."
        raise Refusal(404, "model_not_found", message, field="model")

    def _unfold(self, step: Step, seen: set[str]) -> Iterator[Step]:
        """Nested combos unfold in place. One that is switched off stays a step, to be shown as skipped."""
        if step.provider != NESTED or not self.book.by_name[step.model].active:
            yield step
        elif step.model not in seen:
            seen.add(step.model)
            for inner in self.book.by_name[step.model].steps:
                yield from self._unfold(inner, seen)

    def _on_each_key(self, step: Step, voice: int) -> list[Candidate]:
        provider = self.roster.get(step.provider)
        names = (
            [key.name for key in provider.usable_keys() if key.name in step.keys or not step.keys] if provider else []
        )
        skip: Skip = "no_key" if provider else "combo_off" if step.provider == NESTED else "not_set_up"
        return [Candidate(step.provider, step.model, name, voice) for name in names] or [
            Candidate(step.provider, step.model, "", voice, skip)
        ]

    def _single_target(self, name: str) -> Step:
        roster, providers = self.roster, self.roster.all()
        if "/" in name and roster.get(name.partition("/")[0]):
            return Step(*split_target(name, field="model"))
        declared = [provider.name for provider in providers if f"{provider.name}/{name}" in roster.models]
        offering = declared or [
            provider.name for provider in providers if name.startswith(provider.preset.model_prefixes)
        ]
        if len(offering) == 1 and (declared or "/" not in name):
            return Step(*split_target(f"{offering[0]}/{name}", field="model"))
        if name.startswith("auto/"):
            raise Refusal(404, "model_not_found", f"The auto models are {', '.join(AUTO_MODELS)}.", field="model")
        names = ", ".join(offering or [each.name for each in providers]) or "none yet, see `omniroute providers add`"
        problem = (
            "names a provider that this daemon does not have"
            if "/" in name
            else "is neither a combo nor PROVIDER/MODEL"
        )
        raise Refusal(
            404, "model_not_found", f"{quoted(name)} {problem}. Providers to choose from: {names}.", field="model"
        )
