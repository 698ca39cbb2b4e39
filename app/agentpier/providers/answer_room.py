"""Lowers a `max_tokens` that a server has no room for, and learns the room from its refusals."""

import math
import time

from msgspec.structs import replace

from agentpier.core.errors import NoRoomForAnswer, OutputLimitExceeded
from agentpier.core.models import estimate_prompt
from agentpier.core.request import Request, SingleRequest

LimitRefusal = NoRoomForAnswer | OutputLimitExceeded

_MOST_REFUSALS = 2
_KEEP_SECONDS = 600
"""What was learned is forgotten after this, since a server can restart with a larger window."""
_LEAST_ROOM = 128
"""If fewer tokens than this are left for the answer, the client should compact instead."""
_LEAST_GUESS = 1024
_TEMPLATE_TOKENS = 256


class AnswerRoom:
    """What a model's server has said of its limits, in refusing one call."""

    def __init__(self) -> None:
        self._window: int | None = None
        self._most_output: int | None = None
        self._refusals = 0
        self._expiry = time.monotonic() + _KEEP_SECONDS

    def lower(
        self, request: Request | SingleRequest, refusal: LimitRefusal, dropped: set[str]
    ) -> Request:
        """`request` as it should go again. Raises `refusal` if no lower limit would help."""
        self._refusals += 1
        if self._refusals > _MOST_REFUSALS or not isinstance(request, Request):
            raise refusal
        sent = request.params.get("max_tokens", math.inf)
        if isinstance(refusal, OutputLimitExceeded):
            limit = self._most_output = refusal.most
        elif refusal.room is not None:
            self._window = refusal.limit
            limit = refusal.room if refusal.room >= _LEAST_ROOM else 0
        else:
            self._window = refusal.limit
            limit = _guess(refusal.limit or 0, estimate_prompt(request))
            if sent < math.inf and not (0 < limit < sent and self._refusals == 1):
                # Without a limit the server gives what is left, which is less than it refused.
                return _with_limit(request, None, dropped)
        if not 0 < limit < sent:
            raise refusal
        return _with_limit(request, limit, dropped)

    def fit(self, request: Request, dropped: set[str]) -> Request:
        """Spare a later request the refusal that it is sure to get."""
        asked = request.params.get("max_tokens")
        if not asked or self._expiry < time.monotonic():
            return request
        limit = min(asked, self._most_output or asked)
        if self._window and (prompt := estimate_prompt(request)) + limit > self._window:
            limit = _guess(self._window, prompt) or limit
        return request if limit == asked else _with_limit(request, limit, dropped)


def _guess(window: int, prompt: int) -> int:
    """The tokens left for an answer, or 0 if they are too few.

    The prompt's size is only an estimate, so this allows for it being twice as large.
    """
    left = window - prompt
    room = max(left - prompt - _TEMPLATE_TOKENS, left // 2)
    return room if room >= _LEAST_GUESS else 0


def _with_limit(request: Request, limit: int | None, dropped: set[str]) -> Request:
    dropped.add("max_tokens")
    params = {name: value for name, value in request.params.items() if name != "max_tokens"}
    return replace(request, params=params | {"max_tokens": limit} if limit else params)
