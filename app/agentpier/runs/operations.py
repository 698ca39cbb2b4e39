"""What can be asked of a model. Each is the "do" step of `runs/lifecycle.py`.

Those that take one model call are here, and a conversation's are in `chat.py`.
"""

from typing import Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.context import Meter, RunContext
from agentpier.core.errors import Unsupported
from agentpier.core.events import IterationEnd, IterationStart
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, SingleRequest
from agentpier.core.run import Run
from agentpier.core.threads import in_thread_if
from agentpier.formats.tasks.request import Submission
from agentpier.providers.balanced import Balanced
from agentpier.routing.route import CLAUDE_RUNNERS
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.failover import Failover
from agentpier.runs.engine import Engine
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.state.interface import Values

T_co = TypeVar("T_co", covariant=True)


class Job(Struct):
    """A run that has been admitted and resolved."""

    engine: Engine
    run: Run
    runtime: Runtime
    plan: Plan
    meter: Meter | None
    recalled: Values | None = None
    """A detached run's own view of the values, in which none that it has read expires."""

    @property
    def past(self) -> Values:
        """Where to read what is kept of the conversation's earlier turns."""
        return self.recalled or self.engine.state.values


class Operation(Protocol[T_co]):
    async def do(self, job: Job) -> T_co: ...


class Embed(Struct):
    request: EmbeddingRequest

    async def do(self, job: Job) -> Embeddings:
        run, plan = job.run, job.plan
        if provider_model(plan) is None:
            raise Unsupported(f"`{self.request.model}` is not an embedding model.", param="model")
        # No fallbacks: another model's vectors would be wrong without looking wrong.
        context = RunContext(run, plan.models[: len(run.deployments) or 1], plan.limits, job.meter)
        run.inputs = self.request.inputs
        request = replace(self.request, options=plan.options, dropped=run.dropped)
        return (await _call_once(context, request)).embeddings


class DoTask(Struct):
    """Has a model transcribe, speak, draw, rerank, moderate or complete a text."""

    submission: Submission
    write: Write

    async def do(self, job: Job) -> None:
        run, plan, submission = job.run, job.plan, self.submission
        run.inputs = [submission.fields, [file.filename for file in submission.files]]
        if provider_model(plan) is None:
            message = f"`{run.request.model}` only chats. Name a model for {submission.task.name}."
            raise Unsupported(message, param="model")
        request = await in_thread_if(
            run.request.is_large, submission.request, plan.params, plan.options, run.dropped
        )
        request.hints = run.request.hints
        await _call_once(RunContext(run, plan.models, plan.limits, job.meter, self.write), request)


async def _call_once(context: RunContext, request: SingleRequest) -> AnswerWriter:
    run = context.run
    writer, span = AnswerWriter(context, run.request), run.span.child()
    run.iterations = 1
    run.emit(IterationStart(1), span)
    await Failover(context, writer).call(request, span)
    run.emit(IterationEnd(1, 0, False), span)
    return writer


def provider_model(plan: Plan) -> Balanced | None:
    """The plan's first model, if it is one that a provider serves directly."""
    model = plan.models[0] if plan.models and plan.route.runner not in CLAUDE_RUNNERS else None
    return model if isinstance(model, Balanced) else None
