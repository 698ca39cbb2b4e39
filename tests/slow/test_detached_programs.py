"""A program on a detached run outlives a wait and a crash, and repeats no call."""

from tests.support.detached import decide, ended, site, submit, waiting  # noqa: F401
from tests.support.gateway import eventually
from tests.support.kitchen import results
from tests.support.many_tools import names, search
from tests.support.upstream import Call, Reply
from tests.tools.code.test_code_mode import sandboxes

WITH_APPROVALS = """
import asyncio, datetime, random
first = await act(f"{random.random()} {datetime.datetime.now()}")
pair = await asyncio.gather(risky("one"), act("beside"))
try:
    await risky("two")
except RuntimeError:
    print("refused")
pair
"""
WITH_RETRIES = """
await act("first")
for _ in range(3):
    try:
        await act("slow")
        break
    except Exception:
        pass
await act("last")
"""


def program(code):
    return Reply(calls=[Call("run_code", {"code": code})])


async def test_a_waiting_program_holds_nothing_and_goes_on_after_a_restart(site, upstream):  # noqa: F811
    site.profile |= {"code_mode": True, "tool_search": "on"}
    upstream.script(search("risky"), program(WITH_APPROVALS), Reply("Done."))
    async with site.gateway() as gateway:
        response = await submit(gateway)
        [first] = await waiting(gateway)
        await eventually(lambda: not (gateway.engine.active.runs or sandboxes()))
    gateway = await site.start()
    await decide(gateway, first)
    [second] = await waiting(gateway)
    assert second["arguments"] == {"what": "two"}
    await decide(gateway, second, "deny")
    assert (await ended(gateway, response)).output_text == "Done."
    assert site.starts[1:] == ["act beside", "risky one"]
    assert results(upstream.last)[-1] == 'refused\n["risky did one", "act did beside"]'
    assert "risky" in names(upstream.last)


async def test_a_crash_repeats_no_call_even_if_the_program_would_try_again(site, upstream):  # noqa: F811
    site.profile |= {"code_mode": True}
    upstream.script(program(WITH_RETRIES), Reply("Done."))
    async with site.gateway(is_process=True) as gateway:
        response = await submit(gateway)
        await eventually(lambda: len(site.starts) == 2)
        gateway.process.kill()
        await gateway.exited()
    site.let_slow_tools_end()
    assert (await ended(await site.start(), response, timeout=90)).output_text == "Done."
    assert site.starts == ["act first", "act slow"]
    assert 'act({"what": "slow"}). The outcome of this call is unknown' in results(upstream.last)[0]
