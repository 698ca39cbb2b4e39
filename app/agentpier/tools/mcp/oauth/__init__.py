"""Signing in to MCP servers, on the OAuth client of the `mcp` package."""
