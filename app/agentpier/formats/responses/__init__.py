"""OpenAI's Responses API: the dialect that clients speak, and the wire to upstreams."""

FORMAT = "responses"
