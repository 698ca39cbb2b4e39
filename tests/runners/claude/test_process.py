import asyncio
import os
import signal

import psutil
import pytest

from tests.support.claude import children, is_running, linux_only
from tests.support.clock import LIMIT, skip
from tests.support.gateway import eventually, user
from tests.support.upstream import Call, Reply

pytestmark = linux_only
SLOW = Reply("one two three four " * 50, pace=0.2)


async def cancel(gateway, asking, processes):
    """Cancel the run, and see its processes go. By themselves they would last longer."""
    run = gateway.events_of("agent.conversation.start")[-1]["run_id"]
    await gateway.http.post(f"/runs/{run}/cancel")
    await eventually(lambda: not any(map(is_running, processes)), timeout=15)
    assert (await asking).json()["error"]["code"] == "run_aborted"


async def test_several_clients_leave_early(serve, claude, scratch, caplog):
    gateway = await serve()
    claude.default = SLOW

    async def leave():
        fields = {"model": "c", "messages": user("Hi"), "stream": True}
        async with await gateway.openai.chat.completions.create(**fields) as chunks:
            await anext(chunks)

    await asyncio.gather(leave(), leave(), leave())
    await eventually(lambda: len(gateway.events_of("agent.message.cancel")) == 3)
    await asyncio.wait_for(claude.abandoned.wait(), 20)
    assert not children(scratch)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("delay", [0, 0.005, 0.03, 0.1])
async def test_a_cancel_during_the_start_leaves_nothing(serve, claude, delay):
    gateway = await serve()
    claude.default = SLOW
    asking = asyncio.create_task(gateway.post("c"))
    await eventually(lambda: gateway.events_of("agent.llm.start"))
    await asyncio.sleep(delay)
    await cancel(gateway, asking, [])


async def test_a_process_that_ignores_term_is_killed_and_reaped(serve, claude, scratch):
    gateway = await serve()
    claude.script(SLOW)
    asking = asyncio.create_task(gateway.post("c"))
    await eventually(lambda: claude.requests)
    (child,) = children(scratch, and_theirs=False)
    os.kill(child, signal.SIGSTOP)
    await cancel(gateway, asking, [child])
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


async def test_a_cancel_ends_a_running_command(serve, claude, scratch):
    gateway = await serve("claude-code", tools=["claude.Bash"])
    command = "trap '' TERM; sleep 90 & touch started; sleep 90"
    claude.script(Reply(calls=[Call("Bash", {"command": command})]))
    asking = asyncio.create_task(gateway.post("c"))
    await eventually((gateway.directory / "work/started").exists)
    processes = children(scratch)
    assert len(processes) >= 3
    await cancel(gateway, asking, processes)


async def test_a_process_that_dies_is_an_error_or_is_replaced(serve, claude, scratch):
    gateway = await serve(tools=["kit.nap"], config={"providers": {"anthropic": {"retries": 0}}})
    claude.script(Reply(calls=[Call("nap", {"seconds": LIMIT})]), Reply("late", wait=30))
    asking = asyncio.create_task(gateway.post("c"))
    await eventually(lambda: gateway.events_of("agent.tool.progress"))
    (child,) = children(scratch, and_theirs=False)
    os.kill(child, signal.SIGKILL)
    await eventually(lambda: not psutil.pid_exists(child))
    skip()
    await eventually(lambda: len(claude.requests) == 2)
    os.kill(*children(scratch, and_theirs=False), signal.SIGKILL)
    assert "Claude Code ended with status -9" in (await asking).json()["error"]["message"]


async def test_the_cap_and_its_queue_hold_across_a_rebuild(serve, claude, scratch):
    gateway = await serve(env={"AP_CLAUDE_MAX_CHILDREN": "1", "AP_CLAUDE_MAX_QUEUE": "1"})
    claude.script(SLOW, Reply("next"))
    first = asyncio.create_task(gateway.post("c"))
    await eventually(lambda: claude.requests)
    await gateway.engine.rebuild()
    others = [asyncio.create_task(gateway.post("c")) for _ in range(2)]
    (refused,), (waiting,) = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)

    assert (refused.result().status_code, refused.result().headers["retry-after"]) == (503, "1")
    assert len(children(scratch, and_theirs=False)) == 1
    first.cancel()
    assert (await waiting).json()["choices"][0]["message"]["content"] == "next"
