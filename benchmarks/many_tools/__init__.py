"""Tool search and code mode, on the tools of real MCP servers."""
