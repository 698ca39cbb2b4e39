"""One model call's claim on a budget: how much it needs, and how long an answer that buys."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from agentpier.core.context import Count
from agentpier.core.errors import AgentpierError
from agentpier.core.models import ModelInfo, estimate_prompt
from agentpier.core.parts import Usage
from agentpier.core.request import Request, SingleRequest
from agentpier.core.threads import in_thread_if
from agentpier.runs.cost_bound import CostBound
from agentpier.runs.known_prompts import Fingerprint, KnownPrompts
from agentpier.state.interface import Hold

_COUNT_SECONDS = 5.0

# The lengths that an answer is given while other calls need money too.
_USUAL_ANSWER = 4096  # This applies if the caller set no limit.
_LONG_ANSWER = 32_768
_USEFUL_ANSWER = 16_384  # Rather than get less than this, a call waits.

_OTHER_LIMITS = frozenset({
    "max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict",
})  # fmt: skip
"""A client's extra fields that some servers obey in place of the limit that we send."""


class Claim:
    """The bound starts at a token a byte, and is tightened only when money is short."""

    hold: Hold | None = None
    _fingerprint: Fingerprint | None = None

    def __init__(
        self, model: ModelInfo, request: Request | SingleRequest, count: Count | None
    ) -> None:
        self._model = model
        self._request = request
        self.bound = CostBound(model, request)
        self._count = count
        self._guessed_tokens = self.bound.prompt_tokens

    @property
    def _has_own_limit(self) -> bool:
        return "max_tokens" in self._request.params

    async def recall(self, known: KnownPrompts) -> None:
        if isinstance(request := self._request, Request):
            name = self._model.name
            self._fingerprint = await in_thread_if(request.is_large, Fingerprint, name, request)
            if found := known.bound(self._fingerprint):
                tokens, self._guessed_tokens = found
                self._tighten(tokens)

    def teach(self, known: KnownPrompts, usage: Usage) -> None:
        # A call without the provider's count is charged our estimate, which proves nothing.
        if self._fingerprint and usage.input_tokens not in (0, estimate_prompt(self._request)):
            known.learn(self._fingerprint, usage.input_tokens)

    async def count_if_it_matters(self, free: int) -> None:
        """A count costs a round trip: ask if the call would wait, or bytes claim a tenth."""
        bound = self.bound
        guessed = bound.price(0) * self._guessed_tokens // max(bound.prompt_tokens, 1)
        if self._count and (guessed > free // 10 or bound.price(_USEFUL_ANSWER) > free):
            count, self._count = self._count, None
            with suppress(AgentpierError, TimeoutError):
                if tokens := await asyncio.wait_for(count(), _COUNT_SECONDS):
                    self._tighten(tokens)

    def share(self, left: int, held: int, *, is_alone: bool) -> int:
        """How much to set aside now, of what is `left` of the budget. Zero means to wait."""
        bound, free = self.bound, left - held
        if not self._has_own_limit:
            useful = bound.price(_USUAL_ANSWER)
            wanted = max(useful, free // 4)
        elif is_alone and bound.most <= free:
            return bound.most
        else:
            useful = bound.price(_USEFUL_ANSWER)
            wanted = max(bound.price(_LONG_ANSWER), free // (2 if is_alone else 4))
        if useful > left:  # The answer is cut in any case, so it need not wait for every cent.
            useful = max(bound.price(bound.max_tokens(left) * 3 // 4), bound.least)
        return min(wanted, bound.most, free) if free >= useful else 0

    def limit_answer(self) -> int | None:
        """Hold the request to what was set aside, and give its new `max_tokens` if that is less."""
        request, bound = self._request, self.bound
        if not bound.longest or self.hold is None:
            return None
        lowered = None
        if self.hold.amount < bound.most:
            lowered = bound.max_tokens(self.hold.amount)
            if not (self._has_own_limit or self._model.facts.get("max_output_tokens")):
                # A server may refuse a `max_tokens` beyond a limit that we don't know.
                lowered = min(lowered, _USUAL_ANSWER)
            request.params["max_tokens"] = lowered
        if (native := request.native) and (names := _OTHER_LIMITS & native.fields.keys()):
            limit, fields = lowered or bound.longest, native.fields
            over = [n for n in names if not (type(fields[n]) is int and 0 < fields[n] <= limit)]
            request.native = replace(native, fields=fields | dict.fromkeys(over, limit))
        return lowered

    def _tighten(self, tokens: int) -> None:
        # Anthropic says that its count can be slightly off.
        self.bound.set_prompt(min(tokens + tokens // 100 + 32, self.bound.prompt_tokens))
