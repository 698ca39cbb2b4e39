"""`/mcp/{profile}`: a profile's tools, for any MCP client."""
