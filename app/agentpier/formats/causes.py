"""Recognises the failures that we handle specially, such as a full context, from any provider."""

import re
from collections.abc import Set
from functools import cache

from agentpier.core.errors import (
    ContextOverflow,
    CreditExhausted,
    NoRoomForAnswer,
    OutputLimitExceeded,
    UpstreamAuthError,
    UpstreamError,
)
from agentpier.formats import wordings

_READ_CHARS = 1000
_PASSING = (408, 429, 503, 504, 529)
"""These statuses mean that the server is busy, whatever words come with them."""
_NUMBER = r"(?<![\d,])(\d(?:,?\d){0,11})"
_QUOTATION = re.compile(r"""(?<!\w)(["'`]).*?(?:(?<!\\)\1(?!\w)|$)""", re.DOTALL)
_ECHO = re.compile(r"\b(input_value=|(content|text|value|near|at pos \d+): ).*", re.DOTALL)


def known_cause(status: int, codes: Set[str], message: str) -> UpstreamError | None:
    """The error of its own kind that a provider's status, codes and words amount to, if any."""
    said = _own_words(message)
    # An account's trouble takes an endpoint from every key, so its words must open the message.
    if status == 402 or codes & wordings.CREDIT_CODES or _any_of(wordings.CREDIT).match(said):
        return CreditExhausted(message, status=429 if status == 429 else None)
    if status == 401 or codes & wordings.KEY_CODES or _any_of(wordings.KEY).match(said):
        return UpstreamAuthError(message)
    if codes & wordings.OVERFLOW_CODES:
        return _overflow(message, said)
    if status in _PASSING or _any_of(wordings.RATE_LIMIT).search(said):
        return None
    if most := _number(wordings.OUTPUT_LIMIT, said):
        return OutputLimitExceeded(message, most)
    if status == 500 and _any_of(wordings.BAD_REQUEST).search(said):
        return UpstreamError(message, status=400, code="invalid_request")
    return _overflow(message, said) if _any_of(wordings.OVERFLOW).search(said) else None


def _own_words(message: str) -> str:
    """The start of a message, less what it quotes: a prompt may hold any of our phrases."""
    said = _ECHO.sub("", _QUOTATION.sub(_if_one_word, message[:_READ_CHARS].lower()))
    return "" if _any_of(wordings.ABOUT_THE_REQUEST).search(said) else said.lstrip()


def _if_one_word(quotation: re.Match[str]) -> str:
    return "…" if " " in quotation[0] else quotation[0].strip(quotation[1])


def _overflow(message: str, said: str) -> ContextOverflow:
    limit, answer = _number(wordings.WINDOW, said), _number(wordings.ANSWER, said) or 0
    total = _number(wordings.TOTAL, said)
    prompt = total - answer if total else _number(wordings.PROMPT, said)
    if not (limit and answer) or (prompt or 0) > limit:
        return ContextOverflow(message, prompt, limit)
    # vLLM stops counting a prompt at the first token that is too many.
    is_counted = prompt and "at least" not in said and prompt + answer != limit + 1
    room = limit - prompt if prompt and is_counted else None
    return NoRoomForAnswer(message, prompt and prompt + answer, limit, room)


def _number(patterns: tuple[str, ...], said: str) -> int | None:
    for pattern in patterns:
        if found := _any_of((pattern,)).search(said):
            return int(next(filter(None, found.groups())).replace(",", ""))
    return None


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("#", _NUMBER))
