"""OpenAI's Responses API: the dialect that clients speak, and the wire to upstreams."""

FORMAT = "responses"
WIRE = "openai-responses"
ENCRYPTED_REASONING = "reasoning.encrypted_content"
