"""MCP as our clients speak it on `/mcp`. The side that faces MCP servers is in `tools/mcp`."""
