"""What the readers of formats that mark the end of a tool call share."""

from typing import Any

from omniroute.wire.prompt import read_arguments
from omniroute.wire.reply import BadReply, Block, Reply


def add_delta(reply: Reply, call: Block, arguments: Any) -> None:
    """The caller may have been told that the call is whole, and would run it with its arguments cut."""
    if arguments and call.closed:
        raise BadReply("invalid_reply", "a tool call went on after its end")
    reply.add_arguments(call, arguments)


def end_call(call: Block) -> None:
    """One with broken arguments stays open, since only the reply's ending tells a cut from a fault."""
    call.closed = read_arguments(call.content) is not None
