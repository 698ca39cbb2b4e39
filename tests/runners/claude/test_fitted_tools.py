from tests.support.pair import Pair
from tests.support.upstream import Call, Reply


async def test_a_clients_tool_type_cannot_turn_on_one_of_claude_codes_own(serve, claude):
    pair = Pair(await serve(), claude)
    claude.script(Reply("No."))
    await pair.messages(model="c", tools=[{"type": "new_2099", "name": "Bash"}])
    assert not claude.last.get("tools") and "tools.Bash" in pair.dropped


async def test_a_text_tool_in_a_namespace_comes_back_as_it_was_offered(serve, claude):
    pair = Pair(await serve(), claude)
    claude.script(lambda body: Reply(calls=[Call(body["tools"][0]["name"], {"input": "a b"})]))
    tools = [{"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "patch"}]}]
    (call,) = (await pair.responses(model="c", tools=tools))["output"]
    assert (call["namespace"], call["name"], call["input"]) == ("files", "patch", "a b")
