"""The real Claude Code sees what the gateway has compacted, and what it tells a stuck model."""

import json

from tests.runners.claude.conftest import claude, proxy, scratch, serve  # noqa: F401
from tests.support.long_job import SUMMARY, TOOLS, Reader, ids_in, page
from tests.support.upstream import Call, Reply


async def test_claude_code_goes_on_from_notes_and_reads_a_result_again(serve, claude):  # noqa: F811
    small = {"capabilities": {"claude-haiku-4-5": {"max_input_tokens": 4000}}}
    gateway = await serve(tools=["kit.*"], files={"kit.py": TOOLS}, config=small, max_repeats=4)
    claude.script(*[Reply(calls=[page(number, 1000)]) for number in range(4)])
    claude.script(lambda body: Reply(calls=[Call("read_result", {"id": ids_in(body)[0]})]))
    claude.script(*[Reply(calls=[page(9, 1)])] * 2, Reply("Done."))
    assert (await gateway.chat("c")).choices[0].message.content == "Done."
    noted, read, *_, warned = map(json.dumps, claude.requests[4:])
    assert "End of page 0." not in noted and "End of page 0." in read and "same result" in warned


async def test_claude_code_writes_a_summary_and_goes_on_from_it(serve, claude):  # noqa: F811
    reader = Reader(claude, "anthropic", window=4000)
    reader.read(8, 500, text="So far, so good. " * 20)
    small = {"capabilities": {"claude-haiku-4-5": {"max_input_tokens": 4000}}}
    gateway = await serve(tools=["kit.*"], files={"kit.py": TOOLS}, config=small)
    assert (await gateway.chat("c")).choices[0].message.content.endswith("Done.")
    assert SUMMARY in reader.prompt and not (reader.overflows or claude.refusals)
