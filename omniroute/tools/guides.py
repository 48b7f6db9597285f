"""Tools."""

from omniroute.tools.declaration import Tool

TOOLS: tuple[Tool, ...] = ()
