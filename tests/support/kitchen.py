"""A profile with a few Python tools, which record what they were asked to do."""

from tests.support.gateway import openai_env

TOOLS = '''
import asyncio

from agentpier import ToolContext, tool
from agentpier.core.messages import Image


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def write(path: str, text: str = "") -> str:
    return f"wrote {path}"


@tool
async def nap(seconds: float, context: ToolContext) -> str:
    context.progress("napping", 1, 2)
    await asyncio.sleep(seconds)
    return f"slept {seconds}"


@tool
def explode() -> str:
    raise ValueError("boom")


@tool
def flood(size: int) -> str:
    return "x" * size


@tool
def picture() -> Image:
    return Image("data:image/png;base64,AAAA")
'''


def config(**profile):
    helper = {"model": "gpt-4o", "tools": ["kit.*"], **profile}
    return {"python_tools": ["kit.py"], "profiles": {"helper": helper}}


async def start_kitchen(start, upstream, *, env=None, extra=None, files=None, **profile):
    return await start(
        config(**profile) | (extra or {}),
        openai_env(upstream) | (env or {}),
        {"kit.py": TOOLS, **(files or {})},
    )


def only_naps(gateway):
    """Whether `nap` has begun, and the call beside it has ended."""
    return gateway.events_of("agent.tool.progress") and gateway.events_of("agent.tool.end")


def started(gateway):
    """The tools that really ran, with their arguments."""
    return [(e["tool_name"], e["arguments"]) for e in gateway.events_of("agent.tool.start")]


def results(request):
    """What an upstream request tells the model about its calls."""
    return [m["content"] for m in request["messages"] if m["role"] == "tool"]


def answer_calls(completion, text="done"):
    """What a stock client sends back: the calls with no reasoning, and a result for each."""
    message = completion.choices[0].message
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": call.function.arguments},
        }
        for call in message.tool_calls
    ]
    return [
        {"role": "assistant", "content": message.content, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": call["id"], "content": text} for call in calls),
    ]
