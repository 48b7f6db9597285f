"""Limits that both ends of a connection must know."""

MAX_MESSAGE_BYTES = 64 << 20
"""An HTTP body, or one MCP message."""

STOP_GRACE_S = 30
START_WITHIN_S = STOP_GRACE_S + 15
"""Long enough for a daemon that is stopping to use up its grace period."""
