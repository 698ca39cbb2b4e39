"""OpenAI's Responses API: `request` and `decoder` face upstreams, the rest faces clients."""

FORMAT = "responses"
