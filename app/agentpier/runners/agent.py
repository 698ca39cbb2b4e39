"""Our own tool loop. Each turn is one model call."""

import time

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import RunContext
from agentpier.core.events import IterationEnd, IterationStart
from agentpier.core.messages import Message
from agentpier.core.request import Request, ToolChoice
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.compaction.wrappers import wrapped_model
from agentpier.runners.guards import check_another_turn, watch_repeats
from agentpier.runners.shown_calls import ShownCalls


class AgentRunner:
    async def run(self, request: Request, context: RunContext) -> Answer:
        """All that the loop knows is in the run, so it goes on from wherever that has got to."""
        run, executor = context.run, context.executor
        transcript = run.transcript
        writer = AnswerWriter(context, request)
        model = wrapped_model(context, writer, request)
        if executor is not None:
            client_tools = {tool.name for tool in request.tools}
            request = replace(request, memo={})
            if context.toolset_of:
                executor = ShownCalls(executor, run, context.toolset_of, writer.write_between_turns)

        while True:
            span = run.span.child()
            if not transcript or transcript[-1].role == "tool":
                run.iterations += 1
                run.emit(IterationStart(run.iterations), span)
                view = next_request(request, transcript, client_tools) if transcript else request
                if executor is not None:
                    view = replace(view, tools=[*view.tools, *executor.offer(view)])
                await run.next_step()
                transcript.append(await model.call(view, span))
                await run.next_step()

            calls = transcript[-1].calls
            if executor is None:  # We are only a go-between, and every call is the client's.
                ours, theirs = [], calls
            else:
                theirs = [call for call in calls if call.name in client_tools]
                ours = [call for call in calls if call.name not in client_tools]
            if run.finish_reason in ("length", "content_filter"):
                ours = []  # They may be cut off.
            has_more = bool(ours) and not theirs

            if has_more:
                check_another_turn(run, context.limits)
            if executor and ours:
                started = time.monotonic()
                results = await executor.execute(ours, span)
                watch_repeats(run, context.limits, results, time.monotonic() - started)
                transcript.append(Message("tool", list(results)))
                run.results.clear()
                run.pending.clear()
            run.emit(IterationEnd(run.iterations, len(calls), has_more), span)
            if not has_more:
                return await writer.finish(theirs)


def next_request(first: Request, transcript: list[Message], client_tools: set[str]) -> Request:
    """The model's view of a run after its first turn. The run's own record is never changed."""
    choice = next_tool_choice(first.tool_choice, client_tools)
    return replace(first, messages=first.messages + transcript, tool_choice=choice)


def next_tool_choice(choice: ToolChoice | None, client_tools: set[str]) -> ToolChoice | None:
    """A choice that only the client's tools can meet holds until one is called."""
    if choice is None or isinstance(choice, str):
        return "auto" if choice == "required" and not client_tools else choice
    return choice if choice.name in client_tools else "auto"
