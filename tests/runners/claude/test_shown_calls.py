import json

from tests.support.gateway import user
from tests.support.responses_client import output_of
from tests.support.upstream import Call, Reply


async def test_a_shown_call_comes_back_to_a_process_that_never_made_it(serve, claude):
    gateway = await serve(tools=["kit.add"], show_tools=True)
    claude.script(Reply(calls=[Call("add", {"a": 7654700, "b": 21})]), Reply("Done."), Reply("So."))
    call, text = await output_of(gateway, stream=True, model="c")
    assert (call["server_label"], call["name"], call["output"]) == ("kit", "add", "7654721")
    await output_of(gateway, model="c", input=[*user("Other words"), call, text, *user("And?")])
    assert json.dumps(claude.last["messages"]).count("7654721") == 1
