import asyncio
import json
import os

import psutil
import pytest

from agentpier.tools.code import calls, sandbox
from tests.support.gateway import eventually
from tests.support.kitchen import TOOLS, results, start_kitchen, started
from tests.support.many_tools import names, search
from tests.support.upstream import Call, Reply

MORE = f"""{TOOLS}
@tool(name="list-rows")
def rows(count: int) -> list[dict]:
    return [{{"id": id, "zip": "123"}} for id in range(count)]

@tool(name="sum")
def echo(text: str) -> str:
    return text

barrier = asyncio.Barrier(3)

@tool
async def meet() -> bool:
    await barrier.wait()
    return True
"""


def program(code):
    return Reply(calls=[Call("run_code", {"code": code})])


def sandboxes():
    """`process_iter` passes over one that ends while it is being looked at."""
    ours = {"name": "monty", "ppid": os.getpid()}
    return [process for process in psutil.process_iter(list(ours)) if process.info == ours]


@pytest.fixture
async def coder(start, upstream):
    async def coder(**profile):
        gateway = await start_kitchen(
            start, upstream, files={"kit.py": MORE}, code_mode=True, **profile
        )

        async def run(code):
            upstream.script(program(code), Reply("ok"))
            await gateway.chat("helper")
            return results(upstream.last)[-1]

        gateway.run = run
        return gateway

    yield coder
    await eventually(lambda: not sandboxes(), 5)


async def test_only_what_a_program_gives_enters_the_context(coder, upstream):
    gateway = await coder(max_result_chars=500)
    code = "rows = await list_rows(count=5000)\nprint('got')\n{'total': sum(r['id'] for r in rows)}"
    assert await gateway.run(code) == 'got\n{"total": 12497500}'
    about = upstream.last["tools"][-1]["function"]["description"]
    assert "\nlist_rows(count: int)\n" in about and "\nwrite(path: str, text: str = ...)\n" in about
    outer, inner = gateway.events_of("agent.tool.start")
    assert (outer["tool"], inner["tool"]) == ("agentpier.run_code", "kit.list-rows")
    assert inner["parent_span_id"] == outer["span_id"]
    assert inner["tool_call_id"].startswith(outer["tool_call_id"])


async def test_programs_as_models_write_them(coder):
    gateway = await coder()
    for code, expected in {
        "add(a=1, b=2) + add(3, 4)  # await": "10",
        "x = 'we await'\nreturn add({'a': 1, 'b': 2})": "3",
        "[await sum_(text='12'), (await list_rows(1))[0]]": '["12", {"id": 0, "zip": "123"}]',
        "import asyncio\nawait asyncio.gather(meet(), meet(), meet())": "[true, true, true]",
        "import asyncio\nasync def f():\n  await asyncio.sleep(0.01)\n  return await add(1, 1)\n"
        "asyncio.run(f())": "2",
        "[await f(a=1, b=1) for f in [add]]": "[2]",
        "try:\n  await explode()\nexcept RuntimeError as e: print(e)": "explode: ValueError: boom",
        "import datetime\n{1}, b'a', datetime.date(2030, 1, 2)": '[[1], "a", "2030-01-02"]',
        "class A:\n  def __init__(self): self.x = 1\nA()": '{"x": 1}',
        "```python\nawait add(1, 1)\n```\n": "2",
        "x = 1": "[It printed and returned nothing.]",
    }.items():
        assert await gateway.run(code) == expected


async def test_a_mistake_is_explained(coder):
    gateway = await coder()
    for code, words in {
        "x = (": ["line 1", "SyntaxError"],
        "await add(a=1, b=2)\nprint('so far')\n1 / 0": ["so far", "line 3", "made 1 tool calls"],
        "await subtract(a=1)": ["no tool has that name"],
        "await run_code(code='1')": ["no tool has that name"],
        "await add(a='x', b=2)": ["RuntimeError: add:", "arguments are invalid"],
        "await add(1, 2, 3)": ["add(a: int, b: int)"],
        "await add(1, 2)\nlist_rows(1)[0]": ["Put `await`"],
        "await add(1, 2)\nwrite('x')\nNone": ["1 tool calls lack `await`"],
        "await picture()": ["only a direct call"],
        "{(1, 2): 3}": ["ran to its end", "JSON"],
        "x = []\nfor _ in range(5000): x = [x]\nawait sum_(text=x)": ["TypeError"],
    }.items():
        result = await gateway.run(code)
        assert all(word in result for word in words), result
    assert "write" not in [name for name, _ in started(gateway)]


async def test_a_program_reaches_nothing_outside(coder):
    gateway = await coder()
    own = str(gateway.directory / "kit.py")
    for code in [
        f"open({own!r}).read()",
        f"from pathlib import Path\nPath({own + '.new'!r}).write_text('x')",
        "import os\nos.environ['OPENAI_API_KEY']",
        "import os\nos.getenv('PATH')",
        "import socket",
        "import subprocess",
        "import kit",
    ]:
        assert (await gateway.run(code)).startswith("Error: The program failed."), code
    assert not (gateway.directory / "kit.py.new").exists()


async def test_a_program_is_bounded(coder, monkeypatch):
    gateway = await coder(max_result_chars=2000)
    monkeypatch.setattr(calls, "MAX_CALLS", 5)
    for code, word in {
        "'a' * 10**9": "MemoryError",
        "while True: print('a' * 10_000)": "printed over",
        "def f(): f()\nf()": "RecursionError",
        "import time\ntime.sleep(3600)": "sleep for at most 60 s",
        "x = [1]\nfor _ in range(60): x = [x, x]\nx": "Return less",
        "print('a' * 5000)\n'the end'": "the end",
        "await write('a' * 2_000_000)": "too large",
        "while True:\n  try: await add(1, 2)\n  except Exception: pass": "at most 5 tool calls",
        "#" * 100_001: "at most 100000 characters",
    }.items():
        result = await gateway.run(code)
        assert word in result and len(result) < 2400, result
    monkeypatch.setattr(sandbox, "COMPUTING_SECONDS", 0.05)
    assert "TimeoutError" in await gateway.run("while True: pass")


async def test_inner_calls_pass_the_gates(coder):
    secrets = {"tool": "kit.write", "argument": "path", "matches": "secret"}
    gateway = await coder(deny=[secrets, "kit.flood"], rate_limits={"kit.add": 1})
    code = (
        "for call in (lambda: write('secret'), lambda: flood(1), lambda: add(1, 1)) * 2:\n"
        "  try: await call()\n  except RuntimeError: pass"
    )
    await gateway.run(code)
    assert [name for name, _ in started(gateway)] == ["run_code", "add"]
    gates = [event["gate"] for event in gateway.events_of("agent.tool.rejected")]
    assert gates == ["safety"] * 4 + ["rate_limit"]


async def test_waiting_for_a_person_takes_none_of_the_programs_time(coder):
    gateway = await coder(approve=["kit.write"], tool_timeout=0.3)
    running = asyncio.create_task(gateway.run("await write('a')"))
    [asked] = await eventually(lambda: gateway.events_of("agent.input.request"))
    await asyncio.sleep(0.35)
    decision = {"decision": "approve", "arguments": {"path": "b"}}
    await gateway.http.post(f"/approvals/{asked['approval_id']}", json=decision)
    note, value = (await running).splitlines()
    assert "reviewer changed" in note and value == "wrote b"


@pytest.mark.parametrize("code", ["while True: pass", "await nap(60)"])
async def test_a_client_that_leaves_ends_the_program(coder, code):
    gateway = await coder()
    running = asyncio.create_task(gateway.run(f"await add(1, 1)\n{code}"))
    await eventually(lambda: gateway.events_of("agent.tool.end"))
    [process] = sandboxes()
    assert not process.environ() and process.nice() > psutil.Process().nice()
    running.cancel()
    await asyncio.wait([running])
    await eventually(lambda: gateway.events_of("agent.conversation.end") and not sandboxes(), 5)


async def test_a_sandbox_that_is_slow_to_die_is_still_reaped(monkeypatch):
    process = psutil.Popen(["sleep", "60"])
    refusals = [psutil.TimeoutExpired(0)] * 2

    def wait(seconds, wait=process.wait):
        if refusals:
            raise refusals.pop()
        wait(seconds)

    monkeypatch.setattr(process, "wait", wait)
    sandbox._reap(process)
    await eventually(lambda: not process.is_running())


async def test_a_sandbox_that_dies_costs_only_its_program(coder):
    gateway = await coder()
    running = asyncio.create_task(gateway.run("await add(1, 1)\nwhile True: pass"))
    await eventually(lambda: gateway.events_of("agent.tool.end"))
    sandboxes()[0].kill()
    assert "made 1 tool calls" in await running
    assert await gateway.run("1 + 1") == "2"


async def test_a_search_gives_signatures(coder, upstream):
    gateway = await coder(tool_search="on")
    upstream.script(search("rows"), program("await list_rows(count=1)"), Reply("ok"))
    await gateway.chat("helper")
    found, value = results(upstream.last)
    assert found.endswith("- list-rows, in a program list_rows(count: int)")
    assert json.loads(value) == [{"id": 0, "zip": "123"}]
    assert names(upstream.last) == ["search_tools", "list-rows", "run_code"]
    assert "list_rows" not in json.dumps(upstream.requests[0])
