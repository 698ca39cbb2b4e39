"""What tools say about their effects."""

import pytest

from agentpier import tool
from agentpier.core.annotations import Annotations
from agentpier.tools.clock import CLOCK
from agentpier.tools.files.toolset import files_toolset
from agentpier.tools.python import FunctionToolset
from agentpier.tools.tool_list import ServerTool, ToolList


def test_a_tool_that_says_nothing_is_taken_to_do_the_worst():
    silent = Annotations()
    assert (silent.is_read_only, silent.is_repeatable) == (False, False)
    assert (silent.is_destructive, silent.is_open_world) == (True, True)


def test_the_decorator_annotates_and_the_model_does_not_see_it():
    @tool(title="Set it", idempotent=True, destructive=False)
    def put(value: str): ...

    toolset = FunctionToolset([put])
    [listed] = toolset.tools
    assert listed.annotations == Annotations("Set it", idempotent=True, destructive=False)
    [offered] = ToolList([ServerTool("mine", toolset, listed, is_listed=True)]).tools
    assert offered.annotations == Annotations()


@pytest.mark.parametrize("effects", [{"read_only": "no"}, {"readonly": True}])
def test_a_wrong_annotation_is_named(effects):
    with pytest.raises(TypeError, match=next(iter(effects))):
        tool(**effects)


def test_only_the_built_in_tools_that_write_are_not_read_only():
    tools = [*CLOCK.tools, *files_toolset().tools]
    writing = {each.name for each in tools if not each.annotations.is_read_only}
    assert writing == {"write_file", "edit_file", "move_file", "delete_file"}
