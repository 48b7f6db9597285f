"""The MCP tools: how one is declared, the path that every call takes, and one module a group."""
