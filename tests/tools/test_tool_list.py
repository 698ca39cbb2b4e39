import re

from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.profile import Profile
from agentpier.config.setup import Sources
from agentpier.core.request import Caller, Tool
from agentpier.tools.contributions import Contributions
from agentpier.tools.tool_list import ServerTool, ToolList
from agentpier.tools.toolkit import ProfileTools, Toolkit
from agentpier.tools.toolset import ToolContext

NAMES = st.sampled_from(["search", "a__search", "a.b", "a_b", "9", "x" * 70 + "1", "x" * 70 + "2"])


def tool_list(*pairs):
    return ToolList([ServerTool(toolset, None, Tool(name), True) for toolset, name in pairs])


def test_a_tool_keeps_its_name_unless_it_clashes():
    assert list(tool_list(("a", "search"), ("b", "search"), ("b", "get")).items) == [
        *("a__search", "b__search", "get")
    ]


@given(st.sets(st.tuples(st.sampled_from("ab"), NAMES | st.text(min_size=1))), st.sets(NAMES))
def test_every_tool_gets_a_legal_name_of_its_own(pairs, clients):
    items = tool_list(*pairs).beside([Tool(name) for name in clients]).items
    assert {(item.toolset_name, item.tool.name) for item in items.values()} == pairs
    assert clients.isdisjoint(items)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in items)


async def test_keys_whose_tools_differ_each_keep_their_list(tmp_path):
    class PerKey:
        lists = {name: [Tool(name)] for name in "ab"}

        async def list_tools(self, context):
            return self.lists[context.caller.name]

    toolkit = Toolkit(Sources(tmp_path, {}).read(), Contributions())
    toolkit.toolsets["own"] = PerKey()
    tools = ProfileTools(toolkit, Profile(tools=["own"]), "agent")
    a, b, again = [await tools.tool_list(ToolContext("run", Caller(name))) for name in "aba"]
    assert ([*a.items], [*b.items]) == (["a"], ["b"]) and again is a
