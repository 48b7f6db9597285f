"""Routing as a pure function of the states, the request's facts and the time."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from attrs import frozen

from omniroute.access.callers import Reach
from omniroute.base.errors import Refusal, quoted
from omniroute.providers.registry import split_target
from omniroute.providers.roster import Roster
from omniroute.routing.combos import NESTED, Combo, ComboBook, Step
from omniroute.routing.health import HealthBoard

POLICY_VERSION = 1
"""Raise it with any change that could give another route for the same inputs."""

Skip = Literal["not_allowed", "not_set_up", "combo_off", "breaker_open", "resting", "too_long", "no_vision", "no_tools"]
Read = Callable[[str, Step], Any]
"""Gives what is known of a target outside the log's states, by name, or `None`. Each answer is recorded."""


@frozen
class World:
    combos: ComboBook
    roster: Roster
    health: HealthBoard


@frozen
class Facts:
    """All that the decision may know of a request."""

    model: str
    reach: Reach | None = None
    prompt_tokens: int = 0
    """A low estimate."""
    has_images: bool = False
    has_tools: bool = False


@frozen
class Candidate:
    provider: str
    model: str
    skipped: Skip | None = None
    until_ms: int | None = None
    """When the reason for skipping it ends, if that is known."""
    probe: bool = False

    @property
    def target(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Route:
    combo: str | None
    strategy: str | None
    candidates: tuple[Candidate, ...]
    """In the order in which those not skipped are tried."""


def decide(world: World, facts: Facts, now_ms: int, read: Read) -> Route:
    """Raises a `Refusal` if the name leads nowhere."""
    combos = world.combos.by_name
    combo = combos.get(facts.model) or combos.get(facts.model.removeprefix(f"{NESTED}/"))
    if combo is None:
        steps = [_single_target(world.roster, facts.model)]
    elif combo.active:
        steps = members(world.combos, combo)
    else:
        raise Refusal(404, "combo_off", f"The combo {quoted(combo.name)} is switched off.", field="model")
    allowed = set(within_reach(facts.reach, combo, steps))
    if not allowed:
        raise Refusal(403, "model_not_allowed", f"This key may not use {quoted(facts.model)}.", field="model")
    candidates = tuple(
        _assess(world, facts, step, now_ms, read)
        if step in allowed
        else Candidate(step.provider, step.model, "not_allowed")
        for step in steps
    )
    return Route(combo.name, combo.strategy, candidates) if combo else Route(None, None, candidates)


def members(book: ComboBook, combo: Combo) -> list[Step]:
    return list(dict.fromkeys(_flatten(book, combo, set())))


def within_reach(reach: Reach | None, combo: Combo | None, steps: list[Step]) -> list[Step]:
    if reach is None or (combo and reach.has_combo(combo.name)):
        return steps
    return [step for step in steps if reach.has_model(step.provider, step.model)]


def _flatten(book: ComboBook, combo: Combo, seen: set[str]) -> Iterator[Step]:
    """Nested combos unfold in place. One that is switched off stays a step, to be shown as skipped."""
    for step in combo.steps:
        if step.provider != NESTED or not book.by_name[step.model].active:
            yield step
        elif step.model not in seen:
            seen.add(step.model)
            yield from _flatten(book, book.by_name[step.model], seen)


def _single_target(roster: Roster, name: str) -> Step:
    if "/" in name and roster.get(name.partition("/")[0]):
        return Step(*split_target(name, field="model"))
    providers = roster.all()
    declared = [provider.name for provider in providers if f"{provider.name}/{name}" in roster.models]
    offering = declared or [provider.name for provider in providers if name.startswith(provider.preset.model_prefixes)]
    if len(offering) == 1 and (declared or "/" not in name):
        return Step(*split_target(f"{offering[0]}/{name}", field="model"))
    names = (
        ", ".join(offering or [provider.name for provider in providers]) or "none yet, see `omniroute providers add`"
    )
    problem = (
        "names a provider that this daemon does not have" if "/" in name else "is neither a combo nor PROVIDER/MODEL"
    )
    message = f"{quoted(name)} {problem}. Providers to choose from: {names}."
    raise Refusal(404, "model_not_found", message, field="model")


def _assess(world: World, facts: Facts, step: Step, now_ms: int, read: Read) -> Candidate:
    provider, model = step.provider, step.model
    if provider == NESTED:
        return Candidate(provider, model, "combo_off")
    if world.roster.get(provider) is None:
        return Candidate(provider, model, "not_set_up")
    if facts.prompt_tokens > (read("context_tokens", step) or facts.prompt_tokens):
        return Candidate(provider, model, "too_long")
    if facts.has_images and read("vision", step) is False:
        return Candidate(provider, model, "no_vision")
    if facts.has_tools and read("tools", step) is False:
        return Candidate(provider, model, "no_tools")
    rest = world.health.rests.get(f"{provider}/{model}")
    if rest and now_ms < rest.next_try_ms:
        return Candidate(provider, model, "resting", rest.until_ms)
    breaker = world.health.breakers.get(provider)
    state = breaker.state(now_ms) if breaker else "CLOSED"
    if breaker and state == "OPEN":
        return Candidate(provider, model, "breaker_open", breaker.open_until_ms)
    return Candidate(provider, model, probe=state == "HALF_OPEN" or (rest is not None and now_ms < rest.until_ms))
