"""What a strategy is given: the available candidates, numbered from 0, and what is known of each."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from attrs import define

from omniroute.access.callers import Reach
from omniroute.providers.roster import Task
from omniroute.spend.attempts import Traits

if TYPE_CHECKING:  # A combo names its strategy, so these are built on the strategies.
    from omniroute.routing.book import Combo
    from omniroute.routing.plan import Candidate, Plan

Pack = Literal["default", "ship-fast", "cost-saver", "quality-first", "offline-friendly", "reliability-first"]
Factor = Literal["quota", "health", "costInv", "latencyInv", "taskFit", "stability", "connectionDensity", "reliability"]
Column = Literal[
    "context_tokens", "vision", "tools", "input_price", "price", "quota", "in_flight", "uses", "mean_ms", "p95_ms",
    "spread_ms", "success", "samples",
]  # fmt: skip
"""A list with a value or `None` for each of the plan's candidates. `quota` is a share left and when that resets."""
Reading = Literal[Column, "turn", "last_good", "pinned"]
Read = Callable[[Reading, "Plan"], Any]
"""Gives what is known outside the log's states, or `None`. Each answer is recorded with the decision."""
Order = list[int]


class Facts(NamedTuple):
    """All that the decision may know of a request."""

    model: str
    reach: Reach | None = None
    prompt_tokens: int = 0
    """A low estimate."""
    traits: Traits = Traits()
    role: Task | None = None
    pack: Pack | None = None


class Scores(NamedTuple):
    totals: list[float]
    weights: dict[Factor, float]
    values: dict[Factor, list[float | None]]


@define
class Contest:
    plan: "Plan"
    combo: "Combo"
    candidates: Sequence["Candidate"]
    entrants: list[int]
    """Their places in the plan."""
    facts: Facts
    now_ms: int
    seed: int
    read: Read
    scores: Scores | None = None
    explored: bool = False
    _chance: Random | None = None

    @property
    def size(self) -> int:
        return len(self.entrants)

    def of_entrants(self, values: Sequence[Any]) -> list[Any]:
        return [values[index] for index in self.entrants]

    def column(self, name: Column) -> list[Any]:
        values = self.read(name, self.plan)
        return [None] * self.size if values is None else self.of_entrants(values)

    def turn(self) -> int:
        """How many requests the strategy has placed for this combo."""
        return int(self.read("turn", self.plan) or 0)

    @property
    def chance(self) -> Random:
        """Use only `random()`, which gives the same numbers in every Python."""
        self._chance = self._chance or Random(self.seed)
        return self._chance

    @property
    def drew(self) -> bool:
        return self._chance is not None

    def chance_for_round(self, turns: int) -> Random:
        """The same numbers for so many turns in a row."""
        return Random(f"{self.combo.id} {self.turn() // turns}")


def lowest_first(values: Sequence[Any]) -> Order:
    """Ties stay in their listed order."""
    return sorted(range(len(values)), key=values.__getitem__)


def highest_first(values: Sequence[Any]) -> Order:
    return sorted(range(len(values)), key=values.__getitem__, reverse=True)


def led_by(first: int, order: Order) -> Order:
    return [first, *(each for each in order if each != first)]
