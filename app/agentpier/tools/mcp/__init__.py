"""Tools from MCP servers. Importing `pool` does not import the slow-loading `mcp` package."""
