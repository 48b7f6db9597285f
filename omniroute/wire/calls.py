"""The end of a tool call, which has to come out the same wherever the network cuts the reply."""

from typing import Any

from omniroute.wire.prompt import read_arguments
from omniroute.wire.reply import BadReply, Block, Reply


def add_delta(reply: Reply, call: Block, arguments: Any) -> None:
    """The caller may have been told that the call is whole, and would run it with its arguments cut."""
    if arguments and call.closed:
        raise BadReply("invalid_reply", "a tool call went on after its end")
    reply.add_arguments(call, arguments)


def has_whole_arguments(block: Block) -> bool:
    return block.kind == "call" and bool(block.pieces) and read_arguments(block.content) is not None


def end_call(call: Block) -> None:
    """One with no arguments or broken ones stays open, since only the reply's ending tells whether it was cut."""
    call.closed = has_whole_arguments(call)
