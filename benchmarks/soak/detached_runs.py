"""What the scenarios on detached runs share: their tools, their model and their config."""

from pathlib import Path
from typing import Any

from benchmarks.gateways import KEY, Site
from tests.support.fake_openai import FakeOpenAI
from tests.support.upstream import Call, Reply

CALL_USD = 0.02
TEAM_KEY = f"{KEY}-team"
AS_TEAM = {"authorization": f"Bearer {TEAM_KEY}"}
WORDS = "and so the work is done at last"

_TOOLS = """
import asyncio, os, agentpier

async def work(name, run):
    file = os.open({starts!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{{name}} {{run}}\\n".encode())
    os.close(file)
    await asyncio.sleep({seconds})
    return "done"

@agentpier.tool
async def act(run: str) -> str:
    return await work("act", run)

@agentpier.tool
async def risky(run: str) -> str:
    return await work("risky", run)

@agentpier.tool(read_only=True)
async def look(run: str) -> str:
    return await work("look", run)

@agentpier.tool
async def tasks() -> int:
    return len(asyncio.all_tasks())
"""


class Model(FakeOpenAI):
    """For the prompt `n` it calls two tools, then one that needs approval, and then answers."""

    def __init__(self, pace: float) -> None:
        super().__init__(key=KEY)
        self.calls = 0
        self.unknown: set[str] = set()
        """The prompts for which it was told that the outcome of `risky` is unknown."""
        self.default = self._reply
        self._pace = pace

    def _reply(self, body: dict[str, Any]) -> Reply:
        self.calls += 1
        self.requests.clear()
        self.headers.clear()
        first, *later = body["messages"]
        prompt, turns = first["content"], sum(turn["role"] == "assistant" for turn in later)
        if prompt == "tasks":
            return Reply(later[-1]["content"]) if later else Reply(calls=[Call("tasks")])
        if turns == 2:
            if "unknown" in later[-1]["content"]:
                self.unknown.add(prompt)
            return Reply(f"{prompt} {WORDS}", pace=self._pace)
        calls = [Call(name, {"run": prompt}) for name in (["risky"] if turns else ["act", "look"])]
        return Reply("One moment please.", calls=calls, pace=self._pace)


def config(site: Site, starts: Path, tool_seconds: float) -> dict[str, Any]:
    tools = site.write("kit.py", _TOOLS.format(starts=str(starts), seconds=tool_seconds))
    return {
        "python_tools": [tools.name],
        "prices": {"gpt-4o": {"input": 1000, "output": 2000}},
        "profiles": {"helper": {"model": "gpt-4o", "tools": ["kit.*"], "approve": ["kit.risky"]}},
        "keys": {"team": {"key": TEAM_KEY, "budget_usd": 10**7, "max_concurrent": 500}},
    }
