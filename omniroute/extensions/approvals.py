"""The owner's word on content that may run, or be installed. It holds for one exact hash."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import Factory, evolve, frozen

from eventlog import EventLog, Fold, event
from omniroute.access.callers import Caller
from omniroute.base.clock import Clock, iso
from omniroute.base.errors import Refusal, invalid, not_found, quoted
from omniroute.base.keeper import Keeper, without

Kind = Literal["plugin", "skill", "github-skill"]
MAX_WAITING = 100
SHORTEST_HASH = 12


@frozen
class Submission:
    kind: Kind
    name: str
    sha256: str
    folder: str
    """Where the owner can read the content."""
    by: str
    at_ms: int
    approved: bool = False

    @property
    def subject(self) -> str:
        return f"{self.kind}:{self.name}"

    def describe(self) -> dict[str, Any]:
        about = {"kind": self.kind, "name": self.name, "sha256": self.sha256, "folder": self.folder}
        return about | {"status": "approved" if self.approved else "waiting", "askedBy": self.by, "at": iso(self.at_ms)}


@frozen
class Register:
    submissions: Mapping[str, Submission] = Factory(dict)
    """The latest of each subject, so new content ends the approval of the old."""


@event("approvals", "submitted")
@frozen
class Submitted:
    submission: Submission


@event("approvals", "approved")
@frozen
class Approved:
    subject: str
    sha256: str
    by: str


@event("approvals", "withdrawn")
@frozen
class Withdrawn:
    subject: str
    by: str


EVENTS = (Submitted, Approved, Withdrawn)


def _fold(register: Register, happened: Submitted | Approved | Withdrawn) -> Register:
    known = register.submissions
    match happened:
        case Submitted(submission):
            return Register({**known, submission.subject: submission})
        case Approved(subject):
            return Register({**known, subject: evolve(known[subject], approved=True)})
        case Withdrawn(subject):
            return Register(without(known, subject))


class Approvals(Keeper[Register]):
    def __init__(self, log: EventLog, clock: Clock) -> None:
        super().__init__(log, Fold("approvals", Register(), _fold), sync=True)
        self._clock = clock

    def holds(self, kind: Kind, name: str, sha256: str) -> bool:
        found = self.state.submissions.get(f"{kind}:{name}")
        return bool(found and found.approved and found.sha256 == sha256)

    async def submit(self, kind: Kind, name: str, sha256: str, folder: str, by: str) -> None:
        """Puts content on the owner's list, unless it is there."""
        submission = Submission(kind, name, sha256, folder, by, self._clock())

        def decide(register: Register) -> list[Submitted]:
            known = register.submissions.get(submission.subject)
            if known and known.sha256 == sha256:
                return []
            if not known and sum(not each.approved for each in register.submissions.values()) >= MAX_WAITING:
                message = f"{MAX_WAITING} approvals are waiting already. See `omniroute approvals list`."
                raise Refusal(409, "too_many", message)
            return [Submitted(submission)]

        await self.change(decide)

    async def require(self, kind: Kind, name: str, sha256: str, folder: str, by: str) -> None:
        """Unless this content is approved, it is submitted, and the `Refusal` says how to approve it."""
        if not self.holds(kind, name, sha256):
            await self.submit(kind, name, sha256, folder, by)
            raise Refusal(403, "needs_approval", how_to_approve(kind, name, sha256, folder))

    async def approve(self, hash_start: str, caller: Caller) -> list[Submission]:
        if not caller.is_owner:
            raise Refusal(403, "AUTH_SCOPE", "Only the owner may approve code.")
        waiting = self.matching(hash_start)
        await self.change(
            lambda register: [
                Approved(each.subject, each.sha256, caller.id)
                for each in waiting
                if register.submissions.get(each.subject) == each and not each.approved
            ]
        )
        return self.matching(hash_start)

    async def withdraw(self, kind: Kind, name: str, by: str) -> None:
        subject = f"{kind}:{name}"
        await self.change(lambda register: [Withdrawn(subject, by)] * (subject in register.submissions))

    def matching(self, hash_start: str) -> list[Submission]:
        if len(hash_start := hash_start.strip().lower()) < SHORTEST_HASH:
            raise invalid(
                "sha256", f"needs at least {SHORTEST_HASH} characters of a hash from `omniroute approvals list`"
            )
        if found := [each for each in self.state.submissions.values() if each.sha256.startswith(hash_start)]:
            return found
        raise not_found(f"Nothing with the hash {quoted(hash_start)} was submitted. See `omniroute approvals list`.")


def how_to_approve(kind: Kind, name: str, sha256: str, folder: str) -> str:
    command = f"omniroute approvals approve {sha256[:16]}"
    return f"The {kind} {quoted(name)} awaits the owner's approval. Read {folder}, then run `{command}`."
