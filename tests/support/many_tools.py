"""A Python toolset of many tools, each about a topic of its own."""

from tests.support.gateway import openai_env
from tests.support.kitchen import TOOLS
from tests.support.upstream import Call, Reply

MANY = """
from agentpier import tool

def make(number):
    @tool(name=f"tool_{{number}}", description=f"Looks up topic{{number}} in group{{number // 8}}.")
    def look_up(word: str = "") -> str:
        return f"result {{number}}"
    return look_up

globals().update({{f"t{{number}}": make(number) for number in range({count})}})
"""


def files(count):
    return {"many.py": MANY.format(count=count), "kit.py": TOOLS}


async def start_many(start, upstream, count=20, *, env=None, extra=None, **profile):
    """A gateway whose profile `it` has `count` of these tools."""
    it = {"model": "gpt-4o", "tools": ["many"], **profile}
    config = {"python_tools": ["many.py", "kit.py"], "profiles": {"it": it}} | (extra or {})
    return await start(config, openai_env(upstream) | (env or {}), files(count))


def search(query, **fields):
    return Reply(calls=[Call("search_tools", {"query": query})], **fields)


def names(body):
    """The tools of a chat completions request."""
    return [tool["function"]["name"] for tool in body["tools"]]
