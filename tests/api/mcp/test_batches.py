"""Several messages in one body."""

import asyncio

import pytest

from tests.support.gateway import eventually
from tests.support.mcp_caller import McpCaller, decide, messages, waiting


def call(id, tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": id}}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


NOTICE = {"jsonrpc": "2.0", "method": "notifications/initialized"}


@pytest.fixture
async def caller(desk):
    return McpCaller(await desk(), version="2025-03-26", key="ann-key")


def post(caller, batch, **headers):
    return caller.gateway.http.post(caller.path, json=batch, headers=caller.headers | headers)


async def test_each_message_is_answered_by_itself(caller):
    batch = [call(1, "add", a=1, b=2), NOTICE, call(2, "shred"), call(3, "nothing"), 7]
    answers = {answer["id"]: answer for answer in (await post(caller, batch)).json()}
    assert answers.keys() == {1, 2, 3, None}
    assert answers[1]["result"]["content"][0]["text"] == "3" and answers[2]["result"]["isError"]
    assert (answers[3]["error"]["code"], answers[None]["error"]["code"]) == (-32602, -32600)
    assert (await post(caller, [NOTICE])).status_code == 202
    for refused in ([], [NOTICE] * 101, [{"jsonrpc": "2.0", "id": 1, "method": "initialize"}]):
        assert (await post(caller, refused)).status_code == 400
    newer = await post(caller, [NOTICE], **{"mcp-protocol-version": "2025-06-18"})
    assert "not a batch" in newer.json()["error"]["message"]


async def test_a_call_that_waits_holds_up_no_other_and_ends_with_its_client(caller):
    gateway, batch = caller.gateway, [call(1, "send", to="Bo"), call(2, "add", a=1, b=2)]
    posting = asyncio.create_task(post(caller, batch))
    await eventually(lambda: gateway.events_of("agent.tool.end"))
    await decide(gateway)
    heard = messages(await posting)
    assert [each["id"] for each in heard if "id" in each] == [2, 1]
    assert any("Waiting for approval" in str(each) for each in heard)

    posting = asyncio.create_task(post(caller, [call(3, "send", to="Bo"), call(4, "hang")]))
    await waiting(gateway)
    posting.cancel()
    await eventually(lambda: not gateway.engine.active)
