"""The most that one model call can cost. Money is counted in whole billionths of a dollar."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from agentpier.core.messages import Block, Image, Json, Text, ToolCall, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.request import EmbeddingRequest, Request, SingleRequest, Tool
from agentpier.core.tasks import TaskRequest
from agentpier.formats.anthropic.tool_changes import added_tools, limit_added_tools
from agentpier.formats.codec import encode
from agentpier.providers.task_costs import most_cost

TOKENS_PER_IMAGE = 5000
TOKENS_FOR_TOOL_USE = 600
"""Providers add instructions of their own when there are tools."""

_UNPRICED_TOOLS = frozenset({
    "image_generation", "code_interpreter", "file_search", "shell", "code_execution",
    "codeExecution", "fileSearch", "googleMaps",
})  # fmt: skip
_USUAL_SEARCHES = 5
_TOKENS_PER_SEARCH = 4000  # What a search finds is charged as input.
_SEARCHERS = re.compile(r"claude|gemini|gpt-(?!oss)")

_NANOS = 10**9
_MAX_NANOS = 2**53  # What Valkey's scripts can count exactly: nine million dollars.

_DEARER_TIERS = ("priority", "fast", "ultrafast")
_TOKENS_AROUND_PROMPT = 64
_TOKENS_AROUND_BLOCK = 32  # A chat template's markers, for a message or for a block in one.
_TOKENS_AROUND_INPUT = 4  # Embedding models mark the start and the end of each text.
_LONGEST_ANSWER = 131_072  # Assumed of a model whose limit is not in the catalogue.
_SHORTEST_ANSWER = 16  # The Responses API refuses a lower limit.


def to_nanos(usd: float) -> int:
    return round(min(usd * _NANOS, _MAX_NANOS)) if usd > 0 else 0


def to_usd(nanos: int) -> float:
    return nanos / _NANOS


class CostBound:
    """A call's price if nothing is read from the provider's cache and all is written to it."""

    def __init__(self, model: ModelInfo, request: Request | SingleRequest) -> None:
        self._model = model
        self._extras = _extras(request)
        self._details = b""
        self._searches = self._fees = 0
        if isinstance(request, EmbeddingRequest):
            self.longest = self._choices = 0
            self.set_prompt(_inputs_bound(request.inputs))
            return
        facts, asked = model.facts, request.params.get("max_tokens")
        limit = facts.get("max_output_tokens")
        if asked is None:
            self.longest = limit or _LONGEST_ANSWER
        else:  # Some servers take a limit of zero for the smallest that they allow.
            self.longest = min(asked, limit or asked) or _SHORTEST_ANSWER
        if not isinstance(request, Request):
            assert isinstance(request, TaskRequest)
            self._fees = _picos(most_cost(model, request.extent))
            self._choices = request.extent.answers
            self.longest = self.longest if self._choices else 0
            self.set_prompt(0)
            return
        self._choices = request.params.get("n") or 1
        if type(drafts := self._extras.get("best_of")) is int:
            self._choices = max(self._choices, drafts)
        if searches := _searches_bound(model, request):
            self._searches, self._fees = searches, _picos(model.search_fees(searches))
        tokens, self._details = _prompt_bound(request)
        window = facts.get("max_input_tokens") or tokens
        # A provider refuses a prompt beyond the model's window, unless a beta has widened that.
        is_cut_short = window < tokens and b"context-1m" not in self._details
        self.set_prompt(window if is_cut_short else tokens)

    def set_prompt(self, tokens: int) -> None:
        """Price the call for a prompt of at most this many tokens."""
        model, extras, details = self._model, self._extras, self._details
        schedule, factor = model.rates, 1.0
        if extras:
            schedule += model.tier_rates.get(str(extras.get("service_tier")), ())
            factor = max(model.factor(extras), 1)
        read = written = 0.0
        for above, rates in schedule:
            if above >= tokens and above:
                continue
            media = rates.media
            dearer = max(media.get("audio_output", 0), media.get("image_output", 0), 0)
            written = max(written, rates.output + dearer)
            read = max(read, rates.input, rates.cache_write)
            if details and b"audio" in details:
                read = max(read, rates.input + media.get("audio_input", 0))
            if details and b'"ttl":"1h"' in details:
                read = max(read, rates.cache_write_1h)
        self.prompt_tokens = tokens
        read_tokens = tokens + self._searches * _TOKENS_PER_SEARCH
        self._before_answer = read_tokens * _picos(read * factor) + self._fees
        self._per_answer_token = _picos(written * factor) * self._choices
        self.most = self.price(self.longest)

    @property
    def least(self) -> int:
        return self.price(_SHORTEST_ANSWER)

    def price(self, answer_tokens: int) -> int:
        """With an answer of this length, or of the longest that the call allows."""
        answer = min(answer_tokens, self.longest) * self._per_answer_token
        return min(-(-(self._before_answer + answer) // 1000), _MAX_NANOS)

    def max_tokens(self, nanos: int) -> int:
        """The longest answer that this much pays for."""
        if not self._per_answer_token:
            return self.longest
        spare = nanos * 1000 - self._before_answer
        return min(max(spare // self._per_answer_token, 0), self.longest)


def unpriced_extra(model: ModelInfo, request: Request | SingleRequest) -> str | None:
    """The field, if any, that buys a dearer service whose price for this model is not known."""
    if not (asked := _extras(request)):
        return None
    if (tier := asked.get("service_tier")) in _DEARER_TIERS and tier not in model.tier_rates:
        return "service_tier"
    return "speed" if asked.get("speed") == "fast" and model.factor(asked) == 1 else None


def bound_hosted_tools(request: Request, dropped: set[str]) -> None:
    """Under a budget, a search gets a limit, and a tool whose fees are not known is left out."""

    def limit(tool: Tool) -> Tool | None:
        if tool.wire and tool.name in _UNPRICED_TOOLS:
            dropped.add(f"tools.{tool.name}")
            return None
        if tool.search and not tool.search.max_uses:
            return replace(tool, search=replace(tool.search, max_uses=_USUAL_SEARCHES))
        return tool

    limited = [(tool.name, limit(tool)) for tool in request.tools]
    request.tools = [tool for _, tool in limited if tool]
    left_out = {name for name, tool in limited if tool is None}
    request.messages = limit_added_tools(request.messages, limit, left_out)


def _extras(request: Request | SingleRequest) -> Json:
    return request.options | request.native.fields if request.native else request.options


def _searches_bound(model: ModelInfo, request: Request) -> int:
    """How many hosted searches to set money aside for. A model that has none is offered none."""
    # A tool that the conversation defines again takes the place of its earlier definition.
    added = {tool.name: tool for tool in added_tools(request.messages)}
    searches = [tool.search for tool in (*request.tools, *added.values()) if tool.search]
    if not searches or not (model.supports("web_search") or _SEARCHERS.search(model.name)):
        return 0
    has_index = "gpt" in model.name or model.facts.get("litellm_provider") == "openai"
    return sum(each.max_uses or 0 for each in searches if each.is_live or has_index)


def _picos(usd: float) -> int:
    """Whole trillionths, so that a price and the length it buys agree. Float noise is not one."""
    return math.ceil(usd * 1e12 - 1e-6)


def _prompt_bound(request: Request) -> tuple[int, bytes]:
    """No token is shorter than a byte, so unlike an estimate this holds for any text.

    Text is measured where it lies. The details, which are all the rest, are given back as JSON.
    """
    details: list[object] = []
    tokens = _TOKENS_AROUND_PROMPT
    for message in request.messages:
        tokens += _TOKENS_AROUND_BLOCK + _blocks_bound(message.content, details)
        if message.name or message.native:
            details += message.name, message.native
    if request.tools:
        tokens += TOKENS_FOR_TOOL_USE
        details.append(request.tools)
    if request.response_format or request.native or request.options:
        details += request.response_format, request.native, request.options
    encoded = encode(details) if details else b""
    return tokens + len(encoded), encoded


def _blocks_bound(blocks: Sequence[Block], details: list[object]) -> int:
    tokens = 0
    for block in blocks:
        tokens += _TOKENS_AROUND_BLOCK
        if type(block) is Text:
            tokens += _bytes(block.text)
        elif type(block) is ToolCall:
            names = block.id + block.name + (block.namespace or "")
            tokens += _TOKENS_AROUND_BLOCK + _bytes(names) + _bytes(block.arguments)
        elif type(block) is ToolResult:
            tokens += _bytes(block.call_id) + _blocks_bound(block.content, details)
        elif type(block) is Image:
            tokens += TOKENS_PER_IMAGE
        else:
            details.append(block)
            continue
        if block.cache or block.native:
            details += block.cache, block.native
    return tokens


def _inputs_bound(inputs: Sequence[str | list[int]]) -> int:
    sizes = (_bytes(item) if isinstance(item, str) else len(item) for item in inputs)
    return sum(sizes) + len(inputs) * _TOKENS_AROUND_INPUT


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
