"""What tools say about their effects."""

import asyncio

import pytest

from agentpier import tool
from agentpier.config.profile import Profile
from agentpier.core.annotations import Annotations
from agentpier.tools.clock import CLOCK
from agentpier.tools.files.toolset import files_toolset
from agentpier.tools.python import FunctionToolset
from agentpier.tools.tool_list import ServerTool, ToolList
from tests.support.gateway import eventually
from tests.support.kitchen import results, start_kitchen, started
from tests.support.upstream import Call, Reply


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


async def test_one_line_holds_all_that_is_not_read_only(start, upstream):
    gateway = await start_kitchen(
        start, upstream, tools=["kit", "clock"], approve={"read_only": False}
    )
    upstream.script(Reply(calls=[Call("now"), Call("add", {"a": 1, "b": 2})]), Reply("ok"))
    request = asyncio.create_task(gateway.post("helper"))
    (held,) = await eventually(lambda: gateway.events_of("agent.input.request"))
    assert held["tool"] == "kit.add"
    await gateway.http.post(f"/approvals/{held['approval_id']}", json={"decision": "deny"})
    assert (await request).status_code == 200
    assert started(gateway) == [("now", {})]


async def test_a_tool_that_is_denied_by_its_annotations_is_hidden_and_refused(start, upstream):
    rule = {"tool": "files", "destructive": True, "idempotent": False}
    gateway = await start_kitchen(
        start, upstream, extra={"workspace": "ws"}, files={"ws/a": ""}, tools="files", deny=rule
    )
    upstream.script(Reply(calls=[Call("delete_file", {"path": "a"})]), Reply("ok"))
    await gateway.chat("helper")
    offered = {each["function"]["name"] for each in upstream.last["tools"]}
    assert offered == {"read_file", "list_files", "search_files", "grep_files", "write_file"}
    assert "not allowed" in results(upstream.last)[0]
    assert (gateway.directory / "ws" / "a").exists()


def test_a_rule_must_say_which_tools_it_is_about():
    with pytest.raises(ValueError, match="give `tool`, or an annotation"):
        Profile.model_validate({"deny": {"matches": "x"}})
