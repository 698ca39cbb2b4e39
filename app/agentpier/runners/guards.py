"""The checks that stand between one turn and the next."""

from contextlib import suppress

import msgspec

from agentpier.core.context import Limits
from agentpier.core.errors import MaxTurnsExceeded, ModelStuck, TokenBudgetExceeded
from agentpier.core.messages import Message, Text, ToolResult
from agentpier.core.models import estimate_tokens
from agentpier.core.run import Run

_WAIT_SECONDS = 1
_WARNING = Text(
    "[You keep making the same call, and it keeps giving the same result. Unless you are waiting "
    "for it to change, do something else or give your answer: otherwise you will soon be stopped.]"
)


def check_another_turn(run: Run, limits: Limits) -> None:
    """Called before a turn's tools run, so that none runs for a model that will never see it."""
    if run.iterations >= limits.max_turns:
        raise MaxTurnsExceeded(
            f"The model still wanted tools after {limits.max_turns} turns. "
            "Raise the profile's `max_turns`, or ask for less."
        )
    if run.repeats >= limits.max_repeats and _calls_again(run.transcript):
        raise ModelStuck(
            f"The model made the same call {run.repeats} times running, got the same result, and "
            "went on after it was told so. If it was polling, raise the profile's `max_repeats`."
        )
    if limits.token_budget is None:
        return
    # A provider that reports no usage must not switch the guard off.
    messages = run.request.messages + run.transcript
    used = run.usage.total_tokens if run.usage else estimate_tokens(messages) * run.iterations
    if used >= limits.token_budget:
        raise TokenBudgetExceeded(
            f"The run has used {used} of its {limits.token_budget} tokens. "
            "Raise the profile's `token_budget`, or ask for less."
        )


def watch_repeats(run: Run, limits: Limits, results: list[ToolResult], seconds: float) -> None:
    """Count a turn that only repeats the last one. From halfway to the limit, its results say so.

    A call that waits before it succeeds is polling, and starts the count anew.
    """
    has_waited = seconds >= _WAIT_SECONDS and not any(result.is_error for result in results)
    if has_waited or not (_same_results(run.transcript, results) and _calls_again(run.transcript)):
        run.repeats = 1
        return
    run.repeats += 1
    if run.repeats >= limits.max_repeats // 2:
        results[-1].content.append(_WARNING)


def _same_results(transcript: list[Message], results: list[ToolResult]) -> bool:
    before = transcript[-2].content if len(transcript) > 2 else []
    return len(before) == len(results) and all(
        type(old) is ToolResult and old.content in (new.content, [*new.content, _WARNING])
        for old, new in zip(before, results, strict=True)
    )


def _calls_again(transcript: list[Message]) -> bool:
    """Whether the latest turn has the calls of the one before it."""
    old, new = ([(c.name, _value(c.arguments)) for c in transcript[n].calls] for n in (-3, -1))
    return old == new


def _value(arguments: str) -> object:
    """Models vary the spaces in their JSON, and the order of its keys."""
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        return msgspec.json.decode(arguments)
    return arguments
