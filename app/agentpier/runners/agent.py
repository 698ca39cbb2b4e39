"""Our own tool loop. Each turn is one model call."""

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.events import IterationEnd, IterationStart
from agentpier.core.messages import Message
from agentpier.core.request import Request, ToolChoice
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.failover import Failover
from agentpier.runners.guards import check_another_turn


class AgentRunner:
    async def run(self, request: Request, context: RunContext) -> None:
        run, executor = context.run, context.executor
        writer = AnswerWriter(request, context)
        failover = Failover(context, writer)
        client_tools = {tool.name for tool in request.tools}
        if executor is not None:
            request = replace(request, tools=[*request.tools, *executor.tools])

        while True:
            run.iterations += 1
            span = run.span.child()
            run.emit(IterationStart(run.iterations), span)
            turn = await failover.call(request, span)
            run.transcript.append(turn)

            # Without server tools we are only a go-between, and every call is the client's.
            calls = turn.calls
            theirs = [call for call in calls if executor is None or call.name in client_tools]
            ours = [call for call in calls if executor and call.name not in client_tools]
            finish = writer.turn.first.finish
            if finish and finish.reason in ("length", "content_filter"):
                ours = []  # They may be cut off.
            has_more = bool(ours) and not theirs

            if has_more:
                check_another_turn(run, context.limits)
            if executor and ours:
                run.transcript.append(Message("tool", list(await executor.execute(ours, span))))
            run.emit(IterationEnd(run.iterations, len(calls), has_more), span)
            if not has_more:
                return await writer.finish(theirs)

            request = replace(
                request,
                messages=request.messages + run.transcript[-2:],
                tool_choice=next_tool_choice(request.tool_choice, client_tools),
            )


def next_tool_choice(choice: ToolChoice | None, client_tools: set[str]) -> ToolChoice | None:
    """A choice that only the client's tools can meet holds until one is called."""
    if choice is None or isinstance(choice, str):
        return "auto" if choice == "required" and not client_tools else choice
    return choice if choice.name in client_tools else "auto"
