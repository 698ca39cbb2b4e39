"""No tool, block or field lets a request name an address, a credential or a second model."""

import json

import pytest

from tests.support.gateway import user

CHOSEN = "chosen-by-the-request"
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": CHOSEN}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": ADVISOR}}
NEW = {"type": "new_20990101", "name": "new", "servers": [{"auth": {"token": CHOSEN}}]}


@pytest.mark.parametrize(
    "block", [ADDITION, {"type": "compaction", "content": "So far.", "tool_changes": [ADDITION]}]
)
async def test_a_block_cannot_bring_a_second_model(pair_on, block):
    pair = await pair_on("anthropic")
    await pair.messages(user([block]))
    assert CHOSEN not in json.dumps(pair.fake.requests)
    assert pair.dropped == {f"messages.{block['type']}"}


@pytest.mark.parametrize(
    ("wire", "dialect"), [("anthropic", "messages"), ("openai-responses", "responses")]
)
async def test_a_new_tool_cannot_bring_a_credential(pair_on, wire, dialect):
    pair = await pair_on(wire)
    await getattr(pair, dialect)(tools=[NEW], mcpServers=[CHOSEN])
    assert CHOSEN not in json.dumps(pair.fake.requests)
    assert len(pair.dropped) == 2


async def test_geminis_tools_and_fields_cannot_either(pair_on):
    pair = await pair_on("google")
    tools = [{"googleMaps": {"authConfig": {"apiKey": CHOSEN}}}, {"urlContext": {}}]
    contents = [{"parts": [{"text": "Hi"}]}]
    hook = {"uris": [CHOSEN]}
    await pair.post("models/it:generateContent", contents=contents, tools=tools, webhookConfig=hook)
    assert CHOSEN not in json.dumps(pair.fake.requests)
    assert pair.fake.last["tools"] == [{"urlContext": {}}]
    assert pair.dropped == {"tools.googleMaps", "webhookConfig"}
