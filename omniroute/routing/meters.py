"""What we have measured of one model on one key, in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from math import ceil, log, sqrt

from attrs import Factory, define

from omniroute.base.clock import HOUR_MS
from omniroute.spend.attempts import FAILURES
from omniroute.wire.quota import Quota, read_quotas

GENERATION_MS = 12 * HOUR_MS
"""A meter holds this generation and the last, so its figures cover 12 to 24 hours."""
_GROWTH = 1.04
"""From one bucket to the next. A percentile is off by 2% at most, and an hour needs under 400 buckets."""


@define
class Sketch:
    """Of the calls in a span of time. Durations are those of answers."""

    answered: int = 0
    failed: int = 0
    rate_limited: int = 0
    total_ms: int = 0
    total_squares: int = 0
    first_output_ms: int = 0
    output_tokens: int = 0
    buckets: Counter[int] = Factory(Counter)

    @classmethod
    def sum_of(cls, sketches: Iterable["Sketch"]) -> "Sketch":
        total = cls()
        for each in sketches:
            total.answered += each.answered
            total.failed += each.failed
            total.rate_limited += each.rate_limited
            total.total_ms += each.total_ms
            total.total_squares += each.total_squares
            total.first_output_ms += each.first_output_ms
            total.output_tokens += each.output_tokens
            total.buckets.update(each.buckets)
        return total

    def add_answer(self, duration_ms: int) -> None:
        self.answered += 1
        self.total_ms += duration_ms
        self.total_squares += duration_ms**2
        self.buckets[round(log(max(duration_ms, 1), _GROWTH))] += 1

    @property
    def samples(self) -> int:
        return self.answered + self.failed

    @property
    def success(self) -> float | None:
        return self.answered / self.samples if self.samples else None

    @property
    def mean_ms(self) -> int | None:
        return round(self.total_ms / self.answered) if self.answered else None

    @property
    def spread_ms(self) -> int | None:
        """The standard deviation."""
        count = self.answered
        return round(sqrt((self.total_squares * count - self.total_ms**2) / count**2)) if count > 1 else None

    def percentile_ms(self, share: float) -> int | None:
        rank = ceil(share * self.answered)
        for bucket in sorted(self.buckets):
            if (rank := rank - self.buckets[bucket]) <= 0:
                return round(_GROWTH**bucket)
        return None


class Meter:
    def __init__(self) -> None:
        self.in_flight = 0
        self.last_error: tuple[str, int | None, int] | None = None
        """Its outcome, HTTP status and time."""
        self._generation = 0
        self._sketches = [Sketch(), Sketch()]
        self._limit_headers: tuple[Mapping[str, str], int] = {}, 0

    def observe(
        self,
        at_ms: int,
        outcome: str,
        status: int | None,
        duration_ms: int,
        first_output_ms: int | None,
        output_tokens: int,
    ) -> None:
        self.age_to(at_ms)
        sketch = self._sketches[-1]
        if outcome == "answered":
            sketch.add_answer(duration_ms)
            sketch.first_output_ms += duration_ms if first_output_ms is None else first_output_ms
            sketch.output_tokens += output_tokens
        elif outcome in FAILURES:
            sketch.failed += 1
            sketch.rate_limited += status == 429
            self.last_error = outcome, status, at_ms
        self.__dict__.pop("figures", None)

    def age_to(self, now_ms: int) -> None:
        if (passed := now_ms // GENERATION_MS - self._generation) > 0:
            self._sketches = [self._sketches[-1] if passed == 1 else Sketch(), Sketch()]
            self._generation += passed
            self.__dict__.pop("figures", None)

    def note_headers(self, headers: Mapping[str, str], now_ms: int) -> None:
        """They are read only if someone asks."""
        if limits := {name: value for name, value in headers.items() if "ratelimit" in name}:
            self._limit_headers = limits, now_ms
            self.__dict__.pop("_quotas", None)

    def quota(self, now_ms: int) -> Quota | None:
        """The tightest that has not been reset since."""
        for quota in self._quotas:
            if quota.until_ms > now_ms:
                return quota
        return None

    def sketch(self) -> Sketch:
        return Sketch.sum_of(self._sketches)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        sketch = self.sketch()
        times = {"mean_ms": sketch.mean_ms, "p95_ms": sketch.percentile_ms(0.95), "spread_ms": sketch.spread_ms}
        return {**times, "success": sketch.success, "samples": sketch.samples or None}

    @cached_property
    def _quotas(self) -> list[Quota]:
        return read_quotas(*self._limit_headers)
