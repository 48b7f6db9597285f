"""What a model's reply says, whatever format it came in."""

from typing import Literal

from attrs import frozen

BYTES_PER_TOKEN = 4
"""For estimates, which are always marked as such."""


@frozen
class Usage:
    """Token counts by the way they are priced. `input` is fresh input only; `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


ReplyFault = Literal["error_in_reply", "invalid_reply", "cut"]


class BadReply(Exception):
    """The provider answered with success, but the body is an error, nonsense or incomplete."""

    def __init__(self, fault: ReplyFault, message: str, *, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.fault: ReplyFault = fault
        self.message = message
        self.status = status
        self.code = code
