# Agentpier needs no config: a provider key or a local Ollama is enough. This file adds profiles,
# which clients ask for by name, as they would a model. Paths are relative to this file, and
# ${NAME} or ${NAME:-default} reads a variable. `agentpier doctor` checks it.

profiles:
  # With no `model`, a profile uses the default one; `agentpier resolve assistant` shows which.
  assistant:
    description: The default model, with a clock.
    system_prompt: You are a helpful assistant. Use your tools for the date and the time.
    tools: ["clock.*"]

  # researcher:
  #   model: sonnet
  #   fallbacks: ["qwen3:14b"]
  #   tools: ["fetch.*", "files.*"]
  #   approve: ["files.write_*"] # A person decides, on the dashboard.
  #   max_turns: 20

  # private:
  #   provider: ollama # Stays local, even with a gateway or a provider key set.
  #   model: qwen3:14b
  #   params: {num_ctx: 32768} # Otherwise the context is sized to the prompt.

# Tool servers, in the shape that desktop MCP clients use.
# mcp_servers:
#   fetch: {command: uvx, args: [mcp-server-fetch]}
#   docs: {url: "https://example.com/mcp", headers: {Authorization: "Bearer ${DOCS_TOKEN}"}}

# The root of the built-in `files` tools.
# workspace: workspace/

# Any server that speaks OpenAI's API. Its models are then named `vllm/<model>`.
# providers:
#   vllm: {wire: openai, base_url: "http://localhost:8001/v1"}

# Keys for your own clients, each with its limits.
# keys:
#   team-a: {key: "${TEAM_A_KEY}", models: [assistant], rpm: 600, budget_usd: 50}
