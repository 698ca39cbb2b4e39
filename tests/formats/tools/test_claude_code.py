"""What Messages clients send that only Anthropic understands."""

import json

import pytest

from tests.support.anthropic_frames import stream
from tests.support.upstream import Raw
from tests.support.wires import WIRES

STAMP = "x-anthropic-billing-header: cc_version=2.1; cch=0a1b2;"
FOUND = "mcp__plugin_" + "long_" * 20 + "find"


@pytest.mark.parametrize("wire", WIRES)
async def test_the_billing_stamp_is_for_claude_alone(pair_on, wire):
    pair = await pair_on(wire, system_prompt="Be kind.")
    for system in ([{"type": "text", "text": t} for t in (STAMP, "Code.")], f"{STAMP}\nCode."):
        await pair.messages(system=system)
        if wire == "anthropic":
            assert [b["text"] for b in pair.fake.last["system"]] == [STAMP, "Be kind.", "Code."]
        else:
            assert "cch" not in json.dumps(pair.fake.last) and "Code." in json.dumps(pair.fake.last)
            assert pair.dropped == {"x-anthropic-billing-header"}


@pytest.mark.parametrize("wire", WIRES)
async def test_a_found_tool_is_named_and_offered(pair_on, wire):
    pair, reference = await pair_on(wire), {"type": "tool_reference", "tool_name": FOUND}
    search = {"name": "ToolSearch", "input_schema": {"type": "object"}}
    names = (FOUND, "DeferredToolPlaceholder")
    deferred = [search | {"name": name, "defer_loading": True} for name in names]
    call = {"type": "tool_use", "id": "a", "name": "ToolSearch", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [reference]}
    history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    await pair.messages(history, tools=[search, *deferred])
    sent = pair.fake.last
    if wire == "anthropic":
        assert sent["tools"][1:] == deferred
        assert sent["messages"][2]["content"][0]["content"] == [reference]
    else:
        _, name = pair.offered()
        assert name in json.dumps(sent | {"tools": None})
        assert pair.dropped == {"tools.defer_loading"}


async def test_a_users_address_is_hashed(pair_on):
    pair = await pair_on("anthropic")
    await pair.chat(user="jo@example.com")
    hashed = pair.fake.last["metadata"]["user_id"]
    await pair.messages(metadata={"user_id": "jo@example.com"})
    assert pair.fake.last["metadata"] == {"user_id": hashed} and len(hashed) == 64


async def test_a_messages_clients_effort_becomes_the_nearest(pair_on):
    pair = await pair_on("anthropic", "claude-opus-4-6")
    for asked, sent in (("xhigh", "high"), ("minimal", "low"), ("none", "low"), ("low", "low")):
        await pair.messages(output_config={"effort": asked})
        assert pair.fake.last["output_config"] == {"effort": sent}
        assert pair.dropped == ({"output_config.effort"} if asked != sent else set())


async def test_nothing_after_the_end_of_an_answer_is_read(pair_on):
    pair = await pair_on("anthropic")
    pair.fake.script(Raw(stream() + b"data: [DONE]\n\n"))
    assert (await pair.messages(stream=True))[-1]["type"] == "message_stop"
