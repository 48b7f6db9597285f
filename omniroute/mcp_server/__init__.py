"""The MCP protocol, apart from any transport."""
