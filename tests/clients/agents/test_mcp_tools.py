"""Each real agent, set up by `agentpier connect --mcp`, calls a tool that waits for approval."""

import asyncio

import pytest

from tests.support.coding_agents import Codex, GeminiCli, Opencode
from tests.support.mcp_caller import decide
from tests.support.upstream import Call, Reply


@pytest.mark.parametrize(
    ("kind", "name"), [(Codex, "now"), (GeminiCli, "mcp_desk_now"), (Opencode, "desk_now")]
)
async def test_an_agent_waits_for_approval(connected, kind, name):
    agent, model = await connected(kind, "anthropic")
    await agent.connect(agent.gateway, "--mcp", "desk")
    model.replies.extend([Reply(calls=[Call(name, {"timezone": "Asia/Tokyo"})]), Reply("Late.")])
    ended, _ = await asyncio.gather(agent.ask("What time is it?"), decide(agent.gateway))
    assert ended.code == 0 and "Late." in ended.out, ended.err
    assert "+09:00" in str(model.fake.last)
