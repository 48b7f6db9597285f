"""Who is asking, and what they may use."""

from collections.abc import Iterable

from attrs import evolve, frozen

from omniroute.access.scopes import CONNECT, MANAGEMENT, Rank, covers
from omniroute.base.periods import Span


@frozen
class Reach:
    """What a key is limited to. A combo grants its members only through itself."""

    models: tuple[str, ...] = ()
    combos: tuple[str, ...] = ()
    connections: tuple[str, ...] = ()
    """The provider keys that its requests may use."""

    def has_connection(self, provider: str, key: str) -> bool:
        return not self.connections or covers(self.connections, f"{provider}:{key}") or provider in self.connections

    def has_model(self, provider: str, model: str) -> bool:
        if not (self.models or self.combos):
            return True
        bare = (
            grant for grant in self.models if "/" not in grant
        )  # `openai/x` is not a reseller's model of that name.
        return covers(self.models, f"{provider}/{model}") or covers(bare, model) or provider in self.models

    def has_combo(self, name: str) -> bool:
        return not (self.models or self.combos) or covers(self.combos, name)


@frozen
class RateLimit:
    requests: int
    window_s: int


@frozen
class Caller:
    id: str
    scopes: tuple[str, ...]
    rank: Rank | None = None
    """How far the management routes are open to it."""
    reach: Reach | None = None
    rate_limits: tuple[RateLimit, ...] = ()
    budgets: tuple[tuple[Span, int], ...] = ()
    """In billionths of a dollar."""
    expires_ms: int | None = None
    ceilings: tuple[tuple[str, ...], ...] = ()
    """Lists of scopes to which the client has chosen to hold itself."""

    @property
    def is_owner(self) -> bool:
        return self.id == OWNER.id

    @property
    def sees_everyone(self) -> bool:
        """Whether usage and explanations of other keys are open to it."""
        return self.rank is not None

    @property
    def may_connect_remotely(self) -> bool:
        return self.rank == "admin" or CONNECT in self.scopes

    @property
    def is_limited(self) -> bool:
        return bool(self.reach or self.rate_limits or self.budgets)

    def missing(self, needed: Iterable[str]) -> list[str]:
        return [scope for scope in needed if not all(covers(each, scope) for each in (self.scopes, *self.ceilings))]

    def narrowed(self, scopes: Iterable[str]) -> "Caller":
        return evolve(self, ceilings=(*self.ceilings, tuple(scopes)))


OWNER = Caller("owner", ("*", *MANAGEMENT), "admin")
