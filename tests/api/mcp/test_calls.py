"""A call on /mcp passes the same gates as a model's, and is a run like any other."""

import pytest

from tests.support.gateway import eventually
from tests.support.mcp_caller import NEW, McpCaller, decide, messages, waiting
from tests.support.valkey import valkey  # noqa: F401


async def test_tools_are_listed_and_called(desk, config, version):
    config["profiles"]["helper"]["model"] = "anthropic/claude-sonnet-4-5"  # There is no key for it.
    caller = await McpCaller(await desk(), version=version, key="ann-key").connect()
    tools = await caller.tools()
    assert list(tools) == ["add", "send", "fail", "draw", "hang"]
    assert tools["add"]["annotations"] == {"title": "Add up", "readOnlyHint": True}
    assert tools["add"]["inputSchema"]["required"] == ["a", "b"]
    assert await caller.text("add", a=1, b=2) == "3"
    assert (await caller.call("draw"))["content"] == [
        {"type": "text", "text": "A dot."},
        {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="},
        {"type": "resource_link", "name": "image", "uri": "https://a.example/b"},
    ]
    for name, reason in [("fail", "No paper."), ("add", "invalid"), ("shred", "not allowed")]:
        result = await caller.call(name)
        assert result["isError"] and reason in result["content"][0]["text"]
    unknown = await caller.post("tools/call", {"name": "now"})
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (200, -32602)


async def test_files_and_skills_are_the_callers_own(desk, config):
    config["workspace"] = "files/${caller}"
    config["skills"] = [{"name": "haiku", "description": "For short poems.", "body": "5-7-5."}]
    config["profiles"]["helper"] |= {"tools": ["desk", "files", "skills"], "system_prompt": "Hush"}
    gateway = await desk()
    ann, bob = [await McpCaller(gateway, key=key).connect() for key in ("ann-key", "bob-key")]
    await ann.call("write_file", path="a.txt", content="Ann's")
    assert "Ann's" in await ann.text("read_file", path="a.txt")
    assert (await bob.call("read_file", path="a.txt"))["isError"]
    for text in (
        ann.introduction["instructions"],
        (await ann.tools())["load_skill"]["description"],
    ):
        assert "haiku: For short poems." in text and "Hush" not in text
    assert "5-7-5." in await ann.text("load_skill", name="haiku")


async def test_a_call_is_a_run_and_a_listing_is_not(desk):
    gateway = await desk()
    caller = await McpCaller(gateway, key="ann-key").connect()
    await caller.tools()
    response = await caller.post("tools/call", {"name": "add", "arguments": {"a": 8170, "b": 1}})
    assert [event["type"].removeprefix("agent.") for event in gateway.events[1:]] == [
        *("conversation.start", "message.start", "tool.intent", "gate.decision", "tool.start"),
        *("tool.end", "message.complete", "conversation.end"),
    ]
    assert await gateway.samples("agentpier_tool_calls_total") == [
        ({"runner_source": "mcp", "tool": "desk.add", "outcome": "success"}, 1)
    ]
    [run] = (await gateway.http.get("/runs")).json()["data"]
    assert run["id"] == response.headers["x-agentpier-run-id"]
    assert (run["key"], run["model"], run["runner_source"]) == ("ann", "helper", "mcp")
    events = (await gateway.http.get(f"/runs/{run['id']}")).json()["events"]
    assert len(events) == 8 and not any("arguments" in e or "result" in e for e in events)


async def test_a_keys_rights_and_limits_apply(desk, config):
    config["keys"]["ann"]["rpm"] = 2
    config["profiles"]["helper"]["rate_limits"] = {"desk.add": 1}
    gateway = await desk()
    for method, params in [("initialize", {}), ("tools/list", {}), ("tools/call", {"name": "now"})]:
        for profile, key, status in [("other", "bob-key", 403), ("other", "x", 401)]:
            response = await McpCaller(gateway, profile, key=key).post(method, params)
            assert response.status_code == status and response.json()["error"]["message"]
        assert (await McpCaller(gateway, "gpt-4o").post(method, params)).status_code == 404
    ann = await McpCaller(gateway, key="ann-key").connect()
    assert await ann.text("add", a=1, b=1) == "2"
    assert "1 calls a minute" in await ann.text("add", a=1, b=1)
    refused = await ann.post("tools/call", {"name": "fail"}, id=77)
    assert (refused.status_code, refused.json()["id"]) == (429, 77)
    assert refused.headers["retry-after"] and await ann.tools()


async def test_progress_is_sent_while_a_call_waits_for_approval(desk, version):
    gateway = await desk(AP_PING_INTERVAL="0.02")
    caller = await McpCaller(gateway, version=version, key="ann-key").connect()
    async with caller.calling("send", {"to": "Bob"}) as heard:
        await eventually(lambda: len(heard) >= 3)
        assert not gateway.events_of("agent.tool.start")
        await decide(gateway, arguments={"to": "Eve"})
        await eventually(lambda: None in heard)
    *reports, reply, _ = heard
    reports = [report["params"] for report in reports]
    assert all("Waiting for approval to run send" in report["message"] for report in reports[:-2])
    assert reports[-1] == {"progressToken": "mine", "progress": 1, "total": 2, "message": "Posting"}
    figures = [report["progress"] for report in reports]
    assert figures == sorted(set(figures))
    said, note = reply["result"]["content"]
    assert said["text"] == "ann wrote to Eve" and "reviewer" in note["text"]


@pytest.mark.parametrize("accept", ["application/json", "application/json, text/event-stream"])
async def test_a_call_that_nobody_approves_is_an_error_result(desk, config, accept):
    config["profiles"]["helper"]["approval_timeout"] = 0.1
    caller = McpCaller(await desk(AP_PING_INTERVAL="0.02"))
    params = {"name": "send", "arguments": {"to": "Bob"}}
    response = await caller.post("tools/call", params, headers={"accept": accept})
    [reply] = messages(response)
    assert reply["result"]["isError"] and "Nobody approved" in str(reply)
    assert (": ping" in response.text) == ("stream" in accept)


async def test_hanging_up_withdraws_the_approval(desk, config):
    config["profiles"]["helper"]["on_disconnect"] = "continue"  # That is for chats.
    gateway = await desk()
    async with McpCaller(gateway, version=NEW).calling("send", {"to": "Bob"}):
        await waiting(gateway)
    [end] = await eventually(lambda: gateway.events_of("agent.conversation.end"))
    assert end["outcome"] == "cancelled" and not gateway.events_of("agent.tool.start")
    assert (await gateway.http.get("/approvals")).json()["data"] == []


async def test_a_cancel_on_another_replica_stops_only_its_own_call(desk, valkey):  # noqa: F811
    here, there = [await desk(AP_VALKEY_URL=valkey.url) for _ in range(2)]
    ann, her_other = [await McpCaller(here, key="ann-key").connect() for _ in range(2)]
    bob = McpCaller(there, key="bob-key")
    bob.headers["mcp-session-id"] = ann.headers["mcp-session-id"]
    async with ann.calling("hang", id=5) as heard, her_other.calling("hang", id=5):
        ann.gateway = there
        await bob.notify("cancelled", requestId=5)
        await ann.notify("cancelled", requestId="5")
        assert not here.events_of("agent.message.cancel")
        assert (await ann.notify("cancelled", requestId=5)).status_code == 202
        await eventually(lambda: None in heard)
        assert [message.get("method") for message in heard[:-1]] == ["notifications/progress"]
        assert len(here.engine.active) == len(here.engine.active.stoppers) == 1


async def test_a_call_ends_with_its_key(desk, config):
    gateway = await desk()
    async with McpCaller(gateway, key="ann-key").calling("send", {"to": "Bob"}, id=9) as heard:
        del config["keys"]["ann"]
        gateway.write_config(config)
        await gateway.engine.rebuild()
        await eventually(lambda: None in heard)
    assert (heard[-2]["id"], heard[-2]["error"]["message"]) == (9, "The key was revoked.")
    assert not gateway.events_of("agent.tool.start")
