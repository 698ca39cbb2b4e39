"""The operations on a conversation: answering it, and counting its tokens."""

import sys
from asyncio import CancelledError
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import RunContext
from agentpier.core.countdowns import Countdowns
from agentpier.core.models import estimate_prompt, estimate_tokens
from agentpier.core.parts import Write
from agentpier.core.request import Request
from agentpier.formats.context import asking, edits, summary_items
from agentpier.providers.balanced import Balanced
from agentpier.runners.compaction.window import Gauge
from agentpier.runs import continuations
from agentpier.runs.kept_summaries import SummaryKeeper, needs_keeping
from agentpier.runs.operations import Job, provider_model
from agentpier.runs.resends import ResendGuard
from agentpier.runs.search_and_code import add_search_and_code
from agentpier.runs.server_tools import ServerTools, prompt_and_tools
from agentpier.runs.status_updates import status_updates
from agentpier.runtime.plan import Plan, check_tools


class Chat(Struct):
    """Answers the run's request. With `write`, the answer is streamed there as it is made."""

    write: Write | None = None
    countdowns: Countdowns = field(default_factory=Countdowns)

    async def do(self, job: Job) -> Answer:
        run, plan, values = job.run, job.plan, job.engine.state.values
        request, tools = await _prepare(job)
        ttl = job.runtime.setup.settings.continuation_ttl
        context = RunContext(run, plan.models, plan.limits, job.meter, self.write, self.countdowns)
        shelf = context.shelf = tools.shelf if tools else None
        if plan.remembers:
            context.remember = partial(continuations.store, values, run, ttl, plan, shelf)
        runner, resends = plan.runner, None
        if request.native and needs_keeping(request.native):
            runner = SummaryKeeper(runner, job.past, ttl)
        if tools:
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
                    return await runner.run(request, context)
            return await runner.run(request, context)
        finally:
            if resends:
                await resends.close(was_heard=not isinstance(sys.exception(), CancelledError))


class NoAnswer(Chat):
    """A chat that a client only prepares, to continue it later. No model is called."""

    async def do(self, job: Job) -> Answer:
        return Answer()


class CountTokens:
    """The size of the first model call's prompt: the provider's count, or an estimate."""

    before_edits: int | None = None
    """Set if the request asks for its history to be shortened. No summary is made for a count."""

    async def do(self, job: Job) -> int:
        request, tools = await _prepare(job)
        if tools:
            offered = tools.loop_tools.offer(tools.listed.tools, request)
            request = replace(request, tools=[*request.tools, *offered])
        if not (request.native and asking.is_asked(request.native.fields)):
            return await _count(job.plan, request)
        asked = asking.read(request.native.fields)
        history = summary_items.since_last(request.messages)
        request = replace(request, messages=history, native=asking.without_fields(request.native))
        tokens = self.before_edits = await _count(job.plan, request)
        history, _ = edits.cleared(history, asked, tokens)
        if asked.truncates and job.plan.models:
            gauge = Gauge(RunContext(job.run, job.plan.models, job.plan.limits))
            beside = estimate_prompt(request) - estimate_tokens(request.messages)
            room = gauge.capacity(request, edits.BEFORE_TRUNCATION) - beside
            history = edits.truncated(history, room)
        if history == request.messages:
            return tokens
        return await _count(job.plan, replace(request, messages=history))


async def _count(plan: Plan, request: Request) -> int:
    model = provider_model(plan)
    counted = model and await Balanced.of(model.model).count_tokens(request)
    return counted or estimate_prompt(request)


async def _prepare(job: Job) -> tuple[Request, ServerTools | None]:
    """The request as its runner will get it, and the server tools that go with it."""
    run, plan = job.run, job.plan
    request, tools, prompt = run.request, None, ""
    if not plan.profile.client_tools:
        request = plan.without_client_tools(request)
    if plan.tools or plan.prompt:
        prompt, tools = await prompt_and_tools(job, request)
    if tools:
        tools.add_shelf()
        await add_search_and_code(tools, request)
    messages = await continuations.restore(
        job.past, run, request.messages, has_server_tools=tools is not None, plan=plan
    )
    request = plan.shape(request, messages, prompt)
    if tools:
        check_tools(request, tools.listed, tools.loop_tools)
    elif request.tool_choice:
        check_tools(request)
    return request, tools
