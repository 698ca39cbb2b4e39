"""What Claude Code costs, and what keeps it inside a key's budget."""

from dataclasses import dataclass

from claude_agent_sdk import ResultMessage
from msgspec.structs import replace

from agentpier.core.context import Count, Meter, Settle
from agentpier.core.messages import Message, Text
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Usage
from agentpier.core.request import Request, SingleRequest

UNMETERED = ("Agent", "WebFetch", "WebSearch")
"""Claude Code's tools that call a model with no hook before it, so that nothing can be reserved."""

# The most that Claude Code adds to a request, in bytes. A test holds it to these.
_PREAMBLE = 500
_OWN_PROMPT = 18_000
_OWN_TOOL = 5_000


def added_bytes(native_tools: int, *, has_own_prompt: bool) -> int:
    return (_OWN_PROMPT if has_own_prompt else _PREAMBLE) + native_tools * _OWN_TOOL


@dataclass(frozen=True)
class PaddedMeter:
    """Reserves for Claude Code's own prompt and schemas too, which our request does not hold."""

    meter: Meter
    has_own_prompt: bool

    async def reserve(
        self, model: ModelInfo, request: Request | SingleRequest, count: Count | None = None
    ) -> Settle:
        """`count` is not passed on, since it would leave out all that Claude Code adds."""
        assert isinstance(request, Request)
        native_tools = sum(bool(tool.wire) for tool in request.tools)
        size = added_bytes(native_tools, has_own_prompt=self.has_own_prompt)
        messages = [Message("system", [Text(" " * size)]), *request.messages]
        # The copy shares `params`, where the meter may lower `max_tokens`.
        return await self.meter.reserve(model, replace(request, messages=messages))


def total_cost(result: ResultMessage, model: ModelInfo, *, has_own_price: bool) -> float | None:
    """With subagents and compaction, which no turn of ours shows."""
    if not has_own_price:
        # Claude Code makes up a price for a model that is not Anthropic's.
        return result.total_cost_usd if "claude" in model.name.lower() else None
    total = 0.0
    for used in (result.model_usage or {}).values():
        read, written = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
        usage = Usage(
            input_tokens=used["inputTokens"] + read + written,
            output_tokens=used["outputTokens"],
            cached_tokens=read,
            cache_write_tokens=written,
        )
        total += model.cost(usage) or 0
    return total
