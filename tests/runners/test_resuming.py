"""A run is a value: the loop goes on from a copy of it, with nothing done twice."""

import msgspec
import pytest

from agentpier import MockRunner, ToolContext, Verdict
from agentpier.core.context import Limits, RunContext
from agentpier.core.errors import Suspended
from agentpier.core.messages import Message, Text
from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run
from agentpier.tools.deny import DenyGate
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.gates import FunctionGate
from agentpier.tools.python import FunctionToolset
from agentpier.tools.tool_list import ServerTool, ToolList


async def test_a_gate_suspends_a_run_and_a_copy_of_it_goes_on():
    ran, undecided = [], {"slow"}

    async def note(word: str) -> str:
        ran.append(word)
        return word.upper()

    async def gate(call):
        if (word := call.arguments["word"]) in undecided:
            raise Suspended
        return Verdict.deny("No.") if word == "bad" and not undecided.add("bad") else None

    async def nothing():
        pass

    calls = [{"name": "note", "arguments": {"word": word}} for word in ("slow", "quick", "bad")]
    mock, toolset = (
        MockRunner().add_response("*", "{results}", tool_calls=calls),
        FunctionToolset([note]),
    )
    tools = ToolList([ServerTool("kit", toolset, toolset.tools[0], True)])

    def advance(run):
        gates = (DenyGate(tuple), [FunctionGate(gate)])
        executor = ToolExecutor(run, tools, ToolContext(run.id, ADMIN), *gates, 5, 100, nothing)
        return mock.run(run.request, RunContext(run, [], Limits(5, None, 5), executor=executor))

    run = Run(Request(messages=[Message("user", [Text("Go")])]), ADMIN, lambda *_: None)
    with pytest.raises(Suspended):
        await advance(run)
    assert (ran, run.iterations) == (["quick"], 1)

    copy = msgspec.json.decode(msgspec.json.encode(run), type=Run)
    copy.attach(lambda *_: None)
    undecided.remove("slow")
    answer = await advance(copy)
    assert answer.first.message().text == "SLOW\nQUICK\nThe call was not run. No."
    assert (ran, copy.iterations, copy.id) == (["quick", "slow"], 2, run.id)
    assert copy.usage.output_tokens > run.usage.output_tokens
