"""The checks that stand between one turn and the next."""

from agentpier.core.context import Limits
from agentpier.core.errors import MaxTurnsExceeded, TokenBudgetExceeded
from agentpier.core.models import estimate_tokens
from agentpier.core.run import Run


def check_another_turn(run: Run, limits: Limits) -> None:
    """Called before a turn's tools run, so that none runs for a model that will never see it."""
    if run.iterations >= limits.max_turns:
        raise MaxTurnsExceeded(
            f"The model still wanted tools after {limits.max_turns} turns. "
            "Raise the profile's `max_turns`, or ask for less."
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
