"""Limits that both ends of a connection must know."""

MAX_MESSAGE_BYTES = 64 << 20
"""An HTTP body, or one MCP message."""

STOP_GRACE_S = 30
