"""The whole job with nothing faked: the official client, a real model, a real MCP server."""

import json
import sys

from tests.support.gateway import eventually, user
from tests.support.ollama import real_ollama  # noqa: F401

MILESTONES = [
    "agent.conversation.start",
    "agent.llm.start",
    "agent.llm.end",
    "agent.tool.intent",
    "agent.tool.start",
    "agent.tool.end",
    "agent.llm.start",
    "agent.llm.end",
    "agent.message.complete",
    "agent.conversation.end",
]


async def test_a_stock_client_gets_one_answer_from_a_model_that_used_a_tool(start, real_ollama):  # noqa: F811
    time_server = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    profile = {"model": real_ollama.model, "tools": ["time.get_current_time"]}
    gw = await start(
        config={"mcp_servers": {"time": time_server}, "profiles": {"helper": profile}},
        env={"OLLAMA_HOST": real_ollama.url},
    )

    async with gw.subscribe(types="agent.*") as events:
        stream = await gw.openai.chat.completions.create(
            model="helper",
            messages=user("What is the current time in UTC?"),
            stream=True,
            stream_options={"include_usage": True},
        )
        *chunks, last = [chunk async for chunk in stream]
        await eventually(lambda: events and events[-1]["type"] == MILESTONES[-1])

    choices = [chunk.choices[0] for chunk in chunks]
    text = "".join(choice.delta.content or "" for choice in choices)
    assert text and "tool_call" not in text
    assert not any(choice.delta.tool_calls for choice in choices)
    assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"]
    assert {chunk.id for chunk in chunks} == {last.id}

    def of(kind):
        return [event for event in events if event["type"] == f"agent.{kind}"]

    assert [event["type"] for event in events if event["type"] in MILESTONES] == MILESTONES
    assert {event["run_id"] for event in events} == {stream.response.headers["x-agentpier-run-id"]}
    assert json.loads(of("tool.end")[0]["result"])["timezone"] == "UTC"
    assert "".join(event["delta"] for event in of("message.chunk")) == text
    assert last.usage.prompt_tokens == sum(event["input_tokens"] for event in of("llm.end"))

    [(labels, runs)] = await gw.samples("agentpier_runs_total")
    assert (labels["runner_source"], labels["route"], runs) == ("env-ollama", "profile", 1)
    assert [count for _, count in await gw.samples("agentpier_tool_calls_total")] == [1]
