"""What a check says."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "broken"]
    subject: str
    message: str
    cure: str | None = None
