"""A model: what is known about it, and how the agent loop calls it."""

import math
import time
from collections.abc import Awaitable, Mapping
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct, json

from agentpier.core.memo import remembered, translated
from agentpier.core.messages import File, Image, Json, Message, ToolCall, ToolResult
from agentpier.core.parts import Medium, Usage, Write
from agentpier.core.request import EmbeddingRequest, Request, SingleRequest
from agentpier.core.tasks import TaskRequest

OFF_PEAK = "off-peak"

_WEEK_MINUTES = 7 * 24 * 60
_USUAL_SEARCH_FEE = 0.01
_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_ATTACHMENT = 1000


class TokenPrices(Struct, frozen=True):
    """USD for one token of each kind."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    media: Mapping[Medium, float] = {}
    """What a token of audio or of an image costs beyond one of text."""

    def cost(self, usage: Usage) -> float:
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        cost = (
            fresh * self.input
            + usage.cached_tokens * self.cache_read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * self.cache_write
            + usage.cache_write_1h_tokens * self.cache_write_1h
            + usage.output_tokens * self.output
        )
        if usage.media:
            cost += sum(count * self.media.get(kind, 0) for kind, count in usage.media.items())
        return cost


Schedule = tuple[tuple[int, TokenPrices], ...]
"""Prices, each with the prompt size above which it applies, largest first."""


class ModelInfo(Struct, frozen=True, dict=True):
    name: str
    facts: Mapping[str, Any] = {}
    """Limits and `supports_…` flags, by their names in the catalogue."""
    rates: Schedule = ()
    tier_rates: Mapping[str, Schedule] = {}
    """For each service tier that has prices of its own, such as `flex`."""
    factors: tuple[tuple[str, str, float], ...] = ()
    """A field of the provider's own usage, a value, and what that multiplies the price by."""
    off_peak: tuple[range, ...] = ()
    """When the tier `OFF_PEAK` applies, in minutes from Monday's start in UTC."""
    unit_rates: Mapping[str, float] = {}
    """USD for one of each `Unit`, and for an image of each `quality/size`."""

    def supports(self, feature: str) -> bool | None:
        """Whether the model has a feature, or None when nobody knows."""
        return self.facts.get(f"supports_{feature}")

    @cached_property
    def is_openai_reasoner(self) -> bool:
        return self.facts.get("litellm_provider") == "openai" and bool(self.supports("reasoning"))

    @cached_property
    def has_only_responses(self) -> bool:
        """Whether chat completions refuse it altogether."""
        endpoints = self.facts.get("supported_endpoints")
        return self.facts.get("mode") == "responses" or endpoints == ["/v1/responses"]

    def factor(self, fields: Json) -> float:
        return math.prod(by for name, value, by in self.factors if fields.get(name) == value)

    def cost(self, usage: Usage) -> float | None:
        factor = self.factor(usage.native.fields) if self.factors and usage.native else 1
        tier = OFF_PEAK if self.off_peak and _is_now(self.off_peak) else usage.service_tier
        for threshold, rates in self.tier_rates.get(tier or "", self.rates):
            if usage.input_tokens > threshold or not threshold:
                tokens = rates.cost(usage) * factor
                return tokens + self.search_fees(usage.searches) if usage.searches else tokens
        return None

    def search_fees(self, searches: int) -> float:
        listed = self.facts.get("search_context_cost_per_query") or {}
        # Before Gemini 3, Google charges for a call that searched, however often it did.
        if "gemini" in self.name and listed and "web_search_billing_unit" not in self.facts:
            searches = 1
        return searches * float(max(listed.values(), default=_USUAL_SEARCH_FEE))


def _is_now(windows: tuple[range, ...]) -> bool:
    now = time.gmtime()
    minute = (now.tm_wday * 24 + now.tm_hour) * 60 + now.tm_min
    return any(minute in window or minute + _WEEK_MINUTES in window for window in windows)


class ModelCall(Struct, frozen=True):
    request: Request
    dropped: set[str]
    """The model adds the name of each parameter that it leaves out."""


class Model(Protocol):
    """What the agent loop needs of a model. Pass your own to `create_runner(model=…)`."""

    @property
    def provider(self) -> str: ...

    @property
    def info(self) -> ModelInfo: ...

    @property
    def retries(self) -> int: ...

    def complete(self, call: ModelCall, write: Write) -> Awaitable[None]:
        """Write the answer's parts, with one `Finish` a choice, or raise an `AgentpierError`."""


def estimate_tokens(messages: list[Message]) -> int:
    """A rough count, for when no provider has given one."""
    size = tokens = 0
    for message in messages:
        tokens += _TOKENS_PER_MESSAGE
        for outer in message.content:
            for block in outer.content if type(outer) is ToolResult else (outer,):
                if isinstance(block, (Image, File)):
                    tokens += _TOKENS_PER_ATTACHMENT
                elif type(block) is ToolCall:
                    size += len(block.name) + _size(block.arguments)
                else:
                    size += _size(getattr(block, "text", ""))
    return tokens + size // _BYTES_PER_TOKEN


def estimate_prompt(request: Request | SingleRequest) -> int:
    if isinstance(request, SingleRequest):
        if isinstance(request, TaskRequest):
            return request.text_tokens
        assert isinstance(request, EmbeddingRequest)
        inputs = request.inputs
        return sum(_size(i) // _BYTES_PER_TOKEN if isinstance(i, str) else len(i) for i in inputs)
    schemas = remembered(request.memo, _encoded_size, request.tools) if request.tools else 0
    return translated(request.memo, request.messages, _Tally).tokens + schemas // _BYTES_PER_TOKEN


class _Tally(Struct):
    tokens: int = 0

    def extend(self, messages: list[Message]) -> None:
        self.tokens += estimate_tokens(messages)


def _encoded_size(value: object) -> int:
    return len(json.encode(value))


def _size(text: str) -> int:
    """In bytes, because a character of Chinese is far more of a token than one of English."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
