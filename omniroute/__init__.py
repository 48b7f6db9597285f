"""OmniRoute: a local AI gateway and the MCP server that controls it."""

__version__ = "0.1.0"
