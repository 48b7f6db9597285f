"""The record of every tool call. It holds sizes, error classes and keyed hashes, never content."""

from attrs import frozen

from eventlog import event


@event("tools", "called")
@frozen
class ToolCalled:
    tool: str
    caller_id: str
    input_hash: str
    output_summary: str | None
    duration_ms: int
    error_code: str | None


EVENTS = (ToolCalled,)
