"""`import`: makes our config from LiteLLM's, or from an editor's MCP settings."""
