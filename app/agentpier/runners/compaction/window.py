"""How much a run's model has room for, in the units of our own estimate of a prompt."""

import math
import re
import time

from msgspec import Struct

from agentpier.core.context import RunContext
from agentpier.core.errors import ContextOverflow, NoRoomForAnswer, UpstreamError
from agentpier.core.models import Model
from agentpier.core.request import Request
from agentpier.formats.ollama.provider_request import with_options
from agentpier.providers.balanced import Balanced

USUAL_WINDOW = 128_000
"""The window that is assumed where a size is needed and the model's own is not known."""

_KEEP_SECONDS = 600
"""How long a stated window is believed, since a server can be restarted with a larger one."""
_MOST_USED, _LEAST_USED = 0.85, 0.7
"""The prompt's share of the window. The rest is for the answer, and for errors in the estimate."""
_BELOW_REFUSED = 0.9
_MOST_DENSE = 4
"""Our estimate is a token for four bytes, and no token is less than one."""
_SMALL_PROMPT = 2000
"""In a prompt much smaller than this, the chat template says more than the text does."""
_OF_SIZE = re.compile(r"too (long|large|big|many)|context|HTTP 400\.$", re.IGNORECASE)


def window_of(model: Model, context: RunContext, request: Request) -> int | None:
    """What its server has lately said, or else the profile, the config, the catalogue or Ollama."""
    facts = model.info.facts
    if isinstance(model, Balanced):
        if model.stated_window and model.stated_window[1] > time.monotonic():
            return model.stated_window[0]
        if model.model.wire == "ollama" and model.provider == context.models[0].provider:
            fixed = with_options({}, request.options)["options"].get("num_ctx")
            if isinstance(fixed, int) and fixed > 0:
                return fixed
        facts = model.model.inspected.facts
    return facts.get("max_input_tokens")


def may_be_overflow(error: UpstreamError) -> bool:
    """Words that we do not know may mean one too. Any other 400 must not cost the model a turn."""
    if isinstance(error, ContextOverflow) or error.status == 413:
        return True
    return error.status == 400 and _OF_SIZE.search(error.message) is not None


class _Learnt(Struct):
    size: int = 0
    tokens: int = 0
    """Our estimate and the provider's count of the latest prompt."""
    added_size: int = _SMALL_PROMPT
    added_tokens: int = _SMALL_PROMPT
    """The same for all that prompts have grown by."""
    window: int | None = None
    most_accepted: int = 0
    """In tokens. A window that is said to be smaller than this is wrong."""
    refused: float = math.inf
    """A size a little below the least that was refused."""

    @property
    def density(self) -> float:
        return min(self.added_tokens / self.added_size, _MOST_DENSE)


class Gauge:
    """Corrects our estimates by the provider's counts, and learns from its refusals."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._by_model = [_Learnt() for _ in context.models]

    @property
    def model(self) -> Model:
        return self._context.models[self._context.run.fallbacks_used]

    @property
    def _learnt(self) -> _Learnt:
        return self._by_model[self._context.run.fallbacks_used]

    def tokens(self, size: float) -> int:
        """What the provider would count for a prompt of this estimated size."""
        learnt = self._learnt
        return max(round(learnt.tokens + (size - learnt.size) * learnt.density), 0)

    def size(self, tokens: float) -> float:
        learnt = self._learnt
        return learnt.size + (tokens - learnt.tokens) / learnt.density

    def capacity(self, request: Request, share: float = 1) -> float:
        """The size that fills `share` of the window. It is infinite while that is unknown."""
        return min(self.size(self._window(request) * share), self._learnt.refused * share)

    def usable(self, request: Request) -> float:
        """The size beyond which a prompt leaves too little room for its answer."""
        left = 1 - request.params.get("max_tokens", 0) / self._window(request)
        return self.capacity(request, min(max(left, _LEAST_USED), _MOST_USED))

    def accepted(self, size: int, tokens: int) -> None:
        learnt = self._learnt
        learnt.most_accepted = max(learnt.most_accepted, tokens)
        if size * _BELOW_REFUSED >= learnt.refused:
            learnt.refused = math.inf  # The refusal had another cause.
        self._correct(size, tokens)

    def refused(self, size: int, error: UpstreamError) -> None:
        learnt, model = self._learnt, self.model
        if isinstance(error, ContextOverflow):
            if error.tokens and not isinstance(error, NoRoomForAnswer):
                self._correct(size, error.tokens)
            if error.limit:
                learnt.window, learnt.most_accepted = error.limit, 0
                if isinstance(model, Balanced):
                    model.stated_window = error.limit, time.monotonic() + _KEEP_SECONDS
                if self.tokens(size) > error.limit:
                    return  # The figures explain it.
        learnt.refused = min(learnt.refused, size * _BELOW_REFUSED)

    def _window(self, request: Request) -> float:
        learnt = self._learnt
        window = learnt.window or window_of(self.model, self._context, request)
        return window if window and window >= learnt.most_accepted else math.inf

    def _correct(self, size: int, tokens: int) -> None:
        if tokens * 3 <= size:
            return  # So low a count leaves something out, such as what was cached.
        learnt = self._learnt
        if size > learnt.size and tokens > learnt.tokens:
            learnt.added_size += size - learnt.size
            learnt.added_tokens += tokens - learnt.tokens
        learnt.size, learnt.tokens = size, tokens
