"""How a run begins and ends, as events tell it."""

import asyncio
import logging

from agentpier.core.errors import AgentpierError, InvalidRequest, RunAborted
from agentpier.core.events import (
    ConversationEnd,
    ConversationStart,
    MessageCancel,
    MessageComplete,
    MessageEnd,
    MessageStart,
    RunError,
)
from agentpier.core.run import Run
from agentpier.routing.route import Route
from agentpier.runs.resends import forbid_resend

log = logging.getLogger(__name__)


def begin(run: Run, route: Route | None) -> None:
    """A run whose model could not be resolved has no route, but is a run all the same."""
    if route is not None:
        run.route, run.source, run.reason = route.route, route.source, route.reason
    run.emit(ConversationStart(run.request.model, run.route, run.reason))
    run.emit(MessageStart())


def as_error(failure: BaseException) -> AgentpierError:
    """Any failure in a form that a caller may see. A surprise is logged, and says no more."""
    if isinstance(failure, AgentpierError):
        return failure
    error: AgentpierError
    if isinstance(failure, asyncio.CancelledError):
        error = RunAborted("The run was cancelled.")
    elif isinstance(failure, RecursionError):
        error = InvalidRequest("The request is nested too deeply.")
    else:
        log.error("Unexpected failure.", exc_info=failure)
        error = AgentpierError("The gateway failed unexpectedly. Its log has the details.")
    error.__cause__ = failure
    return error


def end(run: Run, error: AgentpierError | None) -> None:
    run.duration_seconds, run.error = run.elapsed, error
    if error is None:
        run.outcome = "success"
        run.emit(_with_totals(MessageComplete(finish_reason=run.finish_reason), run))
    elif isinstance(error, RunAborted):
        run.outcome = "cancelled"
        run.emit(_with_totals(MessageCancel(partial=run.partial or None), run))
    else:
        run.outcome = "error"
        run.emit(RunError(error.code, error.message, error.status))
    run.emit(ConversationEnd(run.outcome))
    if error is not None and run.tool_has_started:
        forbid_resend(error)


def _with_totals(event: MessageEnd, run: Run) -> MessageEnd:
    event.model, event.iterations, event.cost_usd = run.model, run.iterations, run.cost_usd
    if run.usage is not None:
        event.input_tokens, event.output_tokens = run.usage.input_tokens, run.usage.output_tokens
    return event
