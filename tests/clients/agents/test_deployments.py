"""A real agent's session stays on one deployment, though it is given no conversation id."""

import pytest

from tests.support.coding_agents import ClaudeCode, Codex, CodexOnWebSocket, GeminiCli, Opencode
from tests.support.fake_openai import FakeOpenAI
from tests.support.upstream import KEY, Failure, Reply
from tests.support.windowed_model import Model


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, CodexOnWebSocket, GeminiCli, Opencode])
async def test_a_session_stays_where_a_failover_put_it(start, dead_end, tmp_path, kind):
    async with FakeOpenAI("compatible") as east, FakeOpenAI("compatible") as west:
        # Requests without tools are for titles and the like, and are conversations of their own.
        east.default = lambda body: Failure(500) if body.get("tools") else Reply("A greeting")
        model = Model(west, "chat", kind.asks_for_summary)
        hosts = {"east": east, "west": west}
        gateway = await start(
            {
                "providers": {
                    n: {"base_url": f.base_url, "api_key": KEY} for n, f in hosts.items()
                },
                "profiles": {"coder": {"models": [{"model": "east/m", "weight": 1e9}, "west/m"]}},
            }
        )
        agent = kind(tmp_path / "home", dead_end)
        await agent.connect(gateway, "--model", "coder", "--context-window", "200000")
        model.replies += [Reply(calls=[agent.read()]), Reply(calls=[agent.edit()]), Reply("Done.")]
        assert "Done." in (await agent.ask("Correct the greeting.")).out
        model.replies.append(Reply("A story."))
        assert "A story." in (await agent.ask("Now tell a story.")).out
    assert sum(bool(body.get("tools")) for body in east.requests) == 1
