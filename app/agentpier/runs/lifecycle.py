"""The life of every operation: admit, resolve, do, settle.

HTTP, the command line and the library all come through `perform`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agentpier.core.errors import (
    AgentpierError,
    InvalidRequest,
    RateLimited,
    RunAborted,
    Suspended,
    Unavailable,
    as_error,
)
from agentpier.core.events import (
    ConversationEnd,
    ConversationStart,
    MessageCancel,
    MessageComplete,
    MessageStart,
    RunError,
)
from agentpier.core.run import Run
from agentpier.core.threads import working_for
from agentpier.runs.active import CROWD
from agentpier.runs.deployments import OnDeployments
from agentpier.runs.engine import Engine
from agentpier.runs.operations import Job, Operation
from agentpier.runs.resends import forbid_resend
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.state.interface import Hold

T = TypeVar("T")

_ONE_KEYS_SHARE = 0.95


class Detaching(Suspended):
    """The request's run is for the worker, with the key's `slot`, or is the `original` of it."""

    def __init__(self, slot: Hold | None, original: str | None = None) -> None:
        self.slot, self.original = slot, original


async def perform(
    engine: Engine,
    run: Run,
    read: Callable[[], Awaitable[Operation[T]]],
    may_detach: bool = False,
    find_plan: Callable[[Runtime, str], Awaitable[Plan]] = Runtime.plan,
) -> T:
    """Carry one run from its key to its end. Cancelling the task aborts it.

    `read` gives what is asked for. It is called only once the key has been admitted, so that a
    refusal costs no upload, parsing or lookup. `find_plan` is given the name of the model.

    A detached run comes through here once as a request, which raises `Detaching`. It comes again
    each time that it goes on, until it ends or raises `Suspended`.
    """
    if not engine.is_started or engine.runtimes.tried is not engine.contributions.version:
        await engine.catch_up()
    if not run.journal:
        _check_room(engine, run)
    engine.active.add(run)
    working_for.set(run.caller.name)
    lease = runtime = None
    try:
        try:
            # Admit.
            if len(engine.active.runs) > CROWD:
                await engine.active.take_turn(run.caller.name)
            if key := engine.runtime.keys.limits.get(run.caller.name):
                lease = await engine.key_limits.admit(run, key)
            await run.next_step()
            operation = await read()
            await run.next_step()

            # Resolve.
            runtime = engine.runtimes.lease()
            plan = await find_plan(runtime, run.request.model)
            route = plan.route
            run.route, run.source, run.reason = route.route, route.source, route.reason
            runtime.keys.check(run.caller, run.request.model, route)
            if may_detach and (run.is_detached or plan.profile.on_disconnect == "continue"):
                run.is_recorded = False
                raise Detaching(lease.hand_over() if lease else None)
        finally:
            begin(engine, run)

        # Do.
        if route.weights:
            operation = OnDeployments(operation)
        result = await operation.do(Job(engine, run, runtime, plan, lease))

    # Settle.
    except (Exception, asyncio.CancelledError) as failure:
        _settle_failure(engine, run, failure)
        raise
    else:
        engine.active.remove(run)
        end(engine, run, None)
        return result
    finally:
        if runtime is not None:
            engine.runtimes.release(runtime)
        if lease is not None:
            await lease.release()


def _settle_failure(engine: Engine, run: Run, failure: BaseException) -> None:
    """End the run, unless it goes on elsewhere. If the caller needs another error, raise that."""
    abort = engine.active.remove(run)
    if isinstance(failure, Detaching):
        return
    # A cancellation that is not an abort of ours belongs to whoever owns the task.
    is_foreign = isinstance(failure, asyncio.CancelledError) and not abort
    if run.journal and run.journal.outlasts(abort or failure):
        engine.metrics.leave(run)
        if not is_foreign:
            raise Suspended from failure
        return
    error = abort or as_error(failure)
    end(engine, run, error)
    if error is not failure and not is_foreign:
        raise error from failure


def _check_room(engine: Engine, run: Run) -> None:
    if (via := run.request.hints.via) and engine.transport.mark in via:
        raise InvalidRequest(
            "This request has already passed through this gateway: a provider's base URL "
            "leads back to it.",
            code="request_loop",
        )
    limit = engine.runtime.setup.settings.max_concurrent_runs
    if engine.is_draining or len(engine.active.runs) + 1 > limit * _ONE_KEYS_SHARE:
        _check_last_room(engine, run.caller.name, limit)


def _check_last_room(engine: Engine, key: str, limit: int) -> None:
    if engine.is_draining or len(engine.active.runs) >= limit:
        why = "is shutting down" if engine.is_draining else f"is at its limit of {limit} runs"
        raise Unavailable(
            f"The server {why}. Try again shortly.", code="server_overloaded", retry_after=1
        )
    share = max(int(limit * _ONE_KEYS_SHARE), 1)
    if engine.runtime.keys.has_several and engine.active.count(key) >= share:
        raise RateLimited(
            f"The key `{key}` has {share} runs under way, and the rest of AP_MAX_CONCURRENT_RUNS "
            "is kept for other keys. Try again when some have ended.",
            retry_after=1,
        )


def begin(engine: Engine, run: Run) -> None:
    """A run that was refused, or whose model is unknown, has no route but is a run all the same."""
    if run.is_recorded:
        if not run.events:  # A detached run may have begun before.
            run.emit(ConversationStart(run.request.model, run.route, run.reason))
            run.emit(MessageStart())
        engine.metrics.start(run)


def end(engine: Engine, run: Run, error: AgentpierError | None) -> None:
    run.duration_seconds, run.error = run.elapsed, error
    if not run.is_recorded:
        return
    read, written = (run.usage.input_tokens, run.usage.output_tokens) if run.usage else (None, None)
    totals = (run.model, run.iterations, read, written, run.cost_usd, run.partial or None)
    if error is None:
        run.outcome = "success"
        run.emit(MessageComplete(*totals, run.finish_reason))
    elif isinstance(error, RunAborted):
        run.outcome, run.finish_reason = "cancelled", None
        run.emit(MessageCancel(*totals, error.message))
    else:
        run.outcome, run.finish_reason = "error", None
        run.emit(RunError(error.code, error.message, error.status))
    run.emit(ConversationEnd(run.outcome))
    if error is not None and run.tool_has_started:
        forbid_resend(error)
    engine.metrics.finish(run)
    engine.state.history.add(run)
    for observe in engine.observers:
        observe(run)
