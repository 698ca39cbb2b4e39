"""What can be asked of a model. Each is the "do" step of `runs/lifecycle.py`."""

import sys
from asyncio import CancelledError
from functools import partial
from typing import Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import Meter, RunContext
from agentpier.core.errors import Unsupported
from agentpier.core.events import IterationEnd, IterationStart
from agentpier.core.models import estimate_prompt
from agentpier.core.parts import Embeddings, Write
from agentpier.core.request import EmbeddingRequest, Request, SingleRequest
from agentpier.core.run import Run
from agentpier.core.threads import in_thread_if
from agentpier.formats.tasks.request import Submission
from agentpier.providers.balanced import Balanced
from agentpier.routing.route import CLAUDE_RUNNERS
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.failover import Failover
from agentpier.runs import continuations
from agentpier.runs.engine import Engine
from agentpier.runs.resends import ResendGuard
from agentpier.runs.search_and_code import add_search_and_code
from agentpier.runs.server_tools import ServerTools
from agentpier.runs.status_updates import status_updates
from agentpier.runtime.plan import Plan, check_tools
from agentpier.runtime.runtime import Runtime
from agentpier.tools.search.meaning import Meaning

T_co = TypeVar("T_co", covariant=True)


class Job(Struct):
    """A run that has been admitted and resolved."""

    engine: Engine
    run: Run
    runtime: Runtime
    plan: Plan
    meter: Meter | None


class Operation(Protocol[T_co]):
    async def do(self, job: Job) -> T_co: ...


class Chat(Struct):
    """Answers the run's request. With `write`, the answer is streamed there as it is made."""

    write: Write | None = None

    async def do(self, job: Job) -> Answer:
        run, plan, values = job.run, job.plan, job.engine.state.values
        request, tools = await _prepare(job)
        ttl = job.runtime.setup.settings.continuation_ttl
        context = RunContext(run, plan.models, plan.limits, job.meter, self.write)
        shelf = context.shelf = tools.shelf if tools else None
        context.remember = partial(continuations.store, values, run, ttl, plan, shelf)
        resends = None
        if tools and tools.listed:
            if run.journal:  # Its resends join it, and never get here.
                context.executor = tools.executor(run.journal.save_before_tool)
            else:
                resends = ResendGuard(values, run)
                await resends.admit()
                context.executor = tools.executor(resends.before_tool)
            if plan.profile.show_tools and request.reads_server_calls:
                context.toolset_of = tools.toolset_of
        try:
            if self.write and plan.profile.status_updates:
                async with status_updates(run, self.write) as context.write:
                    return await plan.runner.run(request, context)
            return await plan.runner.run(request, context)
        finally:
            if resends:
                await resends.close(was_heard=not isinstance(sys.exception(), CancelledError))


class NoAnswer(Chat):
    """A chat that a client only prepares, to continue it later. No model is called."""

    async def do(self, job: Job) -> Answer:
        return Answer()


class CountTokens:
    """The size of the first model call's prompt: the provider's count, or an estimate."""

    async def do(self, job: Job) -> int:
        request, tools = await _prepare(job)
        if tools and tools.listed and tools.loop_tools:
            offered = tools.loop_tools.offer(tools.listed.tools, request)
            request = replace(request, tools=[*request.tools, *offered])
        model = _provider_model(job.plan)
        return (model and await model.count_tokens(request)) or estimate_prompt(request)


class Embed(Struct):
    request: EmbeddingRequest

    async def do(self, job: Job) -> Embeddings:
        run, plan = job.run, job.plan
        if _provider_model(plan) is None:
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
        if _provider_model(plan) is None:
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


async def _prepare(job: Job) -> tuple[Request, ServerTools | None]:
    """The request as its runner will get it, and the server tools that go with it."""
    engine, run, plan = job.engine, job.run, job.plan
    request, tools, prompt = run.request, None, ""
    if not plan.profile.client_tools:
        request = plan.without_client_tools(request)
    if plan.tools or plan.prompt:
        tools = ServerTools(
            run, plan, job.runtime, engine.state, engine.webhooks, lambda: engine.runtime
        )
        prompt = await tools.prepare(request)
        tools.add_shelf()
    if listed := tools.listed if tools else None:
        assert tools
        await add_search_and_code(tools, request, _meaning(job))
    messages = await continuations.restore(
        engine.state.values, run, request.messages, has_server_tools=listed is not None, plan=plan
    )
    request = plan.shape(request, messages, prompt)
    if listed or request.tool_choice:
        check_tools(request, listed, tools.loop_tools if tools else None)
    return request, tools


def _meaning(job: Job) -> Meaning | None:
    if not (model := job.plan.profile.tool_search_model):
        return None
    from agentpier.runs.side_runs import meaning_for  # Its runs need the lifecycle, which needs us.

    return meaning_for(job, model)


def _provider_model(plan: Plan) -> Balanced | None:
    """The plan's first model, if it is one that a provider serves directly."""
    model = plan.models[0] if plan.models and plan.route.runner not in CLAUDE_RUNNERS else None
    return model if isinstance(model, Balanced) else None
