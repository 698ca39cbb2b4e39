"""The names that the dialect and the wire share."""

from agentpier.core.parts import FinishReason

FORMAT = "anthropic"
BETA = "anthropic-beta"
"""A header. It travels among a request's native fields, or a profile's options."""
BILLING = "x-anthropic-billing-header"
"""Claude Code's first system block, which is for Anthropic alone. It travels as a native field."""
INSIDE = "(inside)"
"""The value of a native field that is never sent.

Its name stands for a field inside a tool or a block, so that other wires can report that field as
dropped.
"""

THINKING_BLOCKS = ("thinking", "redacted_thinking")

FINISH_REASONS: dict[str, FinishReason] = {
    "end_turn": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    # Anthropic's own tools ran too long. The answer is unfinished, which `stop` would hide.
    "pause_turn": "length",
    "refusal": "content_filter",
}
"""Any other stop reason is an ordinary stop."""

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
