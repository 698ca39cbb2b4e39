import pytest

from tests.support.mcp_caller import NEW, OLD

TOOLS = '''
import asyncio
from agentpier import ToolContext, ToolError, tool
from agentpier.core.messages import Image, Text

@tool(title="Add up", read_only=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@tool
async def send(to: str, context: ToolContext) -> str:
    context.progress("Sealing", 0, 2)
    context.progress("Posting", 1, 2)
    return f"{context.caller.name} wrote to {to}"

@tool
async def shred() -> str:
    return "shredded"

@tool
async def fail() -> str:
    raise ToolError("No paper.")

@tool
async def draw():
    return [Text("A dot."), Image("data:image/png;base64,iVBORw0KGgo="), Image("https://a.example/b")]

@tool
async def hang(context: ToolContext) -> str:
    context.progress("Hanging")
    await asyncio.Event().wait()
'''
ADMIN = "made-up-admin-key-0123456789"


@pytest.fixture(params=[OLD, NEW])
def version(request):
    return request.param


@pytest.fixture
def config():
    helper = {"tools": ["desk.*"], "deny": ["desk.shred"], "approve": ["desk.send"]}
    return {
        "python_tools": ["desk.py"],
        "profiles": {"helper": helper, "other": {"tools": ["clock.*"]}},
        "keys": {"ann": {"key": "ann-key"}, "bob": {"key": "bob-key", "models": ["helper"]}},
    }


@pytest.fixture
def desk(start, config):
    """Starts a gateway that has the tools above and no provider."""

    async def desk(files=None, **env):
        files = {"desk.py": TOOLS, **(files or {})}
        return await start(config, {"AP_API_KEY": ADMIN, **env}, files)

    return desk
