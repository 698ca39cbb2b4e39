"""Everything that Anthropic's SDK can send reaches the provider, or is reported."""

import re

import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase

from tests.support.sdk_types import cases
from tests.support.wires import WIRES

EXAMPLES = {
    "model": "it",
    "max_tokens": 4000,
    "budget_tokens": 2000,
    "data": "AAAA",
    "url": "https://a.example/a",
}
TOOL = {"name": "a_name", "input_schema": {"type": "object"}}
CALL = {"type": "tool_use", "id": "a_tool_use_id", "name": "a_name", "input": {}}
SAYS_NOTHING = re.compile(r"metadata|output_config|.*\.user_location|tool_choice\.<auto>")
"""Without its own optional fields, each of these is empty or restates the default."""


def whole(body):
    """Put each block where it may stand, and give a choice something to choose."""
    turns = []
    for turn in body["messages"]:
        blocks = turn["content"] if isinstance(turn.get("content"), list) else []
        kinds = {block["type"] for block in blocks}
        if kinds & {"thinking", "redacted_thinking", "tool_use"}:
            said = [*blocks, {"type": "text", "text": "Yes."}]
            turn = turn | {"role": "assistant", "content": said}
        elif "tool_result" in kinds:
            turns.append({"role": "assistant", "content": [CALL]})
            turn = turn | {"role": "user"}
        turns.append(turn)
    question = {"role": "user", "content": "Hi"}
    return {"tools": [TOOL]} | body | {"messages": [question, *turns, question]}


def names_a_parent(dropped, case):
    """A field is covered by the report of the block or the tool that holds it."""
    steps = [step.strip("<>").replace("document", "document file") for step in case.path]
    steps = steps[1:] if steps[0] in ("messages", "tools", "thinking") else steps
    return any(name.rpartition(".")[2] in step for name in dropped for step in steps)


@pytest.mark.parametrize("wire", WIRES)
async def test_nothing_is_dropped_without_a_word(pair_on, wire):
    pair = await pair_on(wire, "claude-sonnet-4-6" if wire == "anthropic" else None)
    pair.fake.check = lambda request, body: None  # The SDK's smallest values are not sensible.

    async def outcome(body):
        pair.fake.requests.clear()
        response = await pair.gateway.http.post("/v1/messages", json=whole(body))
        names = response.headers.get("x-agentpier-dropped-params", "")
        sent = pair.fake.requests[-1:] or response.text
        return sent, set(filter(None, names.split(", ")))

    faults = []
    for case in cases(MessageCreateParamsBase, EXAMPLES, stop=("configs",)):
        sent, dropped = seen = await outcome(case.value)
        if isinstance(sent, str):
            faults.append(f"{case} is refused: {sent}")
        elif (wire, str(case)) == ("openai-responses", "stop_sequences"):
            continue  # The gateway itself cuts the answer there.
        elif not (names_a_parent(dropped, case) or SAYS_NOTHING.fullmatch(str(case))):
            faults += [f"{case} is lost"] * (seen == await outcome(case.without))
    assert not faults, "\n".join(faults)
