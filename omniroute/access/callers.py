"""Who is asking, and what they may use."""

from collections.abc import Iterable

from attrs import frozen


@frozen
class Caller:
    id: str
    scopes: tuple[str, ...]

    @property
    def is_owner(self) -> bool:
        return self.id == OWNER.id

    @property
    def sees_everyone(self) -> bool:
        """Whether usage and explanations of other keys are open to it."""
        return self.is_owner

    def missing(self, needed: Iterable[str]) -> list[str]:
        return [scope for scope in needed if not any(covers(grant, scope) for grant in self.scopes)]


OWNER = Caller("owner", ("*",))


def covers(grant: str, scope: str) -> bool:
    return grant == scope or (grant.endswith("*") and scope.startswith(grant[:-1]))
