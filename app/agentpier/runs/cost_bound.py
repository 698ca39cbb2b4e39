"""The most that one model call can cost. Money is counted in whole billionths of a dollar."""

import math

from agentpier.core.messages import Image, Json, ToolResult
from agentpier.core.models import ModelInfo, TokenPrices
from agentpier.core.request import EmbeddingRequest, Request
from agentpier.formats.codec import encode

_NANOS = 10**9
_MAX_NANOS = 2**53  # What Valkey's scripts can count exactly: nine million dollars.

_DEARER_TIERS = ("priority", "fast", "ultrafast")
_TOKENS_PER_IMAGE = 5000
_TOKENS_FOR_TOOL_USE = 600  # Providers add instructions of their own when there are tools.
_TOKENS_AROUND_INPUT = 4  # Embedding models mark the start and the end of each text.
_SHORTEST_ANSWER = 16  # The Responses API refuses a lower limit.
_FULL_ANSWER = 4096
_LONGEST_ANSWER = 131_072  # Assumed of a model whose limit is not in the catalogue.


def to_nanos(usd: float) -> int:
    return round(min(max(usd, 0) * _NANOS, _MAX_NANOS))


def to_usd(nanos: int) -> float:
    return nanos / _NANOS


class CostBound:
    """A call's price with its shortest useful answer, a full one, and its longest.

    A caller's own `max_tokens` is all three: it is met or refused, never cut.
    """

    def __init__(self, model: ModelInfo, request: Request | EmbeddingRequest) -> None:
        if isinstance(request, EmbeddingRequest):
            tokens = sum(
                len(item.encode() if isinstance(item, str) else item) + _TOKENS_AROUND_INPUT
                for item in request.inputs
            )
            self._prompt = tokens * max(rates.input for _, rates in model.rates) * _NANOS
            self._token = 0.0
            self.least = self.enough = self.most = self._price(0)
            return
        prompt = encode(
            (
                request.messages,
                request.tools,
                request.response_format,
                request.native,
                request.options,
            )
        )
        tokens = _prompt_bound(request, len(prompt))
        tokens = min(tokens, model.facts.get("max_input_tokens") or tokens)
        extras = _extras(request)
        schedule = (*model.rates, *model.tier_rates.get(str(extras.get("service_tier")), ()))
        steps = [rates for above, rates in schedule if above < tokens]
        nanos = max(model.factor(extras), 1) * _NANOS
        self._prompt = tokens * _dearest_input(steps, prompt) * nanos
        self._token = max(map(_dearest_output, steps)) * (request.params.get("n") or 1) * nanos

        limit = model.facts.get("max_output_tokens")
        # A server may refuse a `max_tokens` beyond a limit that we don't know, so ask for little.
        self._ceiling: int = limit or _FULL_ANSWER
        if asked := request.params.get("max_tokens"):
            self.least = self.enough = self.most = self._price(min(asked, limit or asked))
        else:
            self.most = self._price(limit or _LONGEST_ANSWER)
            self.enough = min(self._price(_FULL_ANSWER), self.most)
            self.least = min(self._price(_SHORTEST_ANSWER), self.most)

    def max_tokens(self, nanos: int) -> int:
        """The longest answer that this much pays for."""
        if not self._token:
            return 0
        return min(max(int((nanos - self._prompt) / self._token), 0), self._ceiling)

    def _price(self, answer_tokens: int) -> int:
        return math.ceil(
            min(self._prompt + min(answer_tokens, _MAX_NANOS) * self._token, _MAX_NANOS)
        )


def unpriced_extra(model: ModelInfo, request: Request | EmbeddingRequest) -> str | None:
    """The field, if any, that buys a dearer service whose price for this model is not known."""
    asked = _extras(request)
    if (tier := asked.get("service_tier")) in _DEARER_TIERS and tier not in model.tier_rates:
        return "service_tier"
    return "speed" if asked.get("speed") == "fast" and model.factor(asked) == 1 else None


def _extras(request: Request | EmbeddingRequest) -> Json:
    return request.options | (request.native.fields if request.native else {})


def _dearest_input(steps: list[TokenPrices], prompt: bytes) -> float:
    prices = [max(rates.input, rates.cache_write) for rates in steps]
    if b"audio" in prompt:
        prices += [rates.input + rates.media.get("audio_input", 0) for rates in steps]
    if b'"1h"' in prompt:
        prices += [rates.cache_write_1h for rates in steps]
    return max(prices)


def _dearest_output(rates: TokenPrices) -> float:
    media = rates.media
    return rates.output + max(media.get("audio_output", 0), media.get("image_output", 0), 0)


def _prompt_bound(request: Request, encoded_bytes: int) -> int:
    """No token is shorter than a byte, so unlike an estimate this holds for any text."""
    tokens = encoded_bytes + (_TOKENS_FOR_TOOL_USE if request.tools else 0)
    for message in request.messages:
        for outer in message.content:
            for block in outer.content if type(outer) is ToolResult else (outer,):
                if type(block) is Image:
                    tokens += _TOKENS_PER_IMAGE - len(block.url)
    return tokens
