from tests.support.claude import results
from tests.support.gateway import user
from tests.support.upstream import Call, Reply


async def test_the_next_process_is_told_what_a_tool_returned(serve, claude):
    gateway = await serve(tools=["kit.add"])
    claude.script(
        Reply("Adding.", [Call("add", {"a": 4000, "b": 243})]), Reply("Done."), Reply("So.")
    )
    answer = (await gateway.chat("c")).choices[0].message.content
    messages = [*user("Hi"), {"role": "assistant", "content": answer}, *user("And?")]
    await gateway.chat("c", messages=messages)
    assert "4243" in str(results(claude.last))
