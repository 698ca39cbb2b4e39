"""Turns the SDK's messages into our events, results and errors."""

from collections.abc import Iterator

from claude_agent_sdk import (
    Message,
    RateLimitEvent,
    ResultMessage,
    SystemMessage,
    ToolResultBlock,
    UserMessage,
)

from agentpier.core.errors import (
    AgentpierError,
    MaxTurnsExceeded,
    TokenBudgetExceeded,
    UpstreamError,
)
from agentpier.core.events import HarnessNative
from agentpier.core.messages import Image, Text, ToolResult
from agentpier.formats.anthropic.blocks import read_content
from agentpier.formats.failures import upstream_error
from agentpier.tools.claude import CLAUDE_CODE

_NOTICES = ("compact_", "task_")
"""Compaction, and the progress of subagents."""
_BOOKKEEPING = ("type", "subtype", "uuid", "session_id", "written_at", "output_file")
_TOO_LONG = ("prompt_too_long", "blocking_limit")


def notice_of(message: Message) -> HarnessNative | None:
    if isinstance(message, RateLimitEvent):
        return HarnessNative(CLAUDE_CODE, "rate_limit", message.rate_limit_info.raw)
    if isinstance(message, SystemMessage) and message.subtype.startswith(_NOTICES):
        payload = {name: value for name, value in message.data.items() if name not in _BOOKKEEPING}
        return HarnessNative(CLAUDE_CODE, message.subtype, payload)
    return None


def results_of(message: Message) -> Iterator[ToolResult]:
    for block in message.content if isinstance(message, UserMessage) else ():
        if isinstance(block, ToolResultBlock):
            blocks = read_content(block.content, "tool", "result")
            content = [part for part in blocks if isinstance(part, Text | Image)]
            yield ToolResult(block.tool_use_id, [*content], bool(block.is_error))


def failure_of(result: ResultMessage) -> AgentpierError | None:
    """A provider's refusal comes with the subtype `success`."""
    said = result.result or " ".join(result.errors or ()) or result.subtype
    if result.subtype == "error_max_turns":
        return MaxTurnsExceeded(f"Claude Code stopped at its limit of turns: {said}")
    if result.subtype == "error_max_budget_usd":
        return TokenBudgetExceeded(f"Claude Code stopped at its spending limit: {said}")
    if result.subtype != "success":
        return UpstreamError(f"Claude Code failed: {said}", code="claude_code_failed")
    if result.terminal_reason in _TOO_LONG:
        return upstream_error(400, {"message": said, "code": "context_length_exceeded"})
    return upstream_error(result.api_error_status, said) if result.is_error else None
