"""A run that kills its process is failed, and runs that stood nearby are not."""

import asyncio
from contextlib import suppress

import pytest

from tests.support import detached
from tests.support.detached import calling, ended, on_sqlite, record_of, site, submit
from tests.support.gateway import eventually
from tests.support.kitchen import results
from tests.support.upstream import Reply

__all__ = ["site"]

# The bystanders' step outlasts the poison's, so each of them dies whenever it is beside it.
POISONOUS = """
@tool(read_only=True)
async def linger(what: str) -> str:
    note("linger", what)
    while not Path({starts!r} + ".go").exists():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.5 if what == "poison" else 1.5)
    if what == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    return "lingered"
"""
READING_KILLS = """
from agentpier.runs.detached import checkpoints, suspects

checkpoints.load = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
suspects._TRIES.clear()
"""


def play(body):
    return Reply("Fine.") if results(body) else calling("linger", body["messages"][0]["content"])


async def restarted_until_ended(site, responses, most):
    """Starts the gateway again whenever it has died, as a supervisor would."""
    for _ in range(most):
        with suppress(AssertionError):  # It may die before it has announced itself.
            gateway = await site.start(is_process=True)
            ends = [ended(gateway, response, timeout=120) for response in responses]
            finals = await asyncio.gather(*ends, return_exceptions=True)
            if not any(isinstance(final, Exception) for final in finals):
                return gateway, finals
            await gateway.exited()
    pytest.fail("The gateway goes on crashing.")


@on_sqlite
async def test_only_the_run_that_kills_its_process_is_failed(site, upstream, monkeypatch):
    monkeypatch.setattr(detached, "TOOLS", detached.TOOLS + POISONOUS)
    upstream.default = play
    gateway = await site.start(is_process=True)
    responses = [await submit(gateway, input=what) for what in ("a", "b", "poison", "c", "d")]
    await eventually(lambda: len(site.starts) == 5)
    site.let_slow_tools_end()
    await gateway.exited()
    gateway, finals = await restarted_until_ended(site, responses, 6)
    assert [final.output_text for final in finals] == ["Fine.", "Fine.", "", "Fine.", "Fine."]
    assert (await record_of(gateway, responses[2]))["error_code"] == "run_crashed"
    assert site.starts.count("linger poison") == 6


@on_sqlite
async def test_kills_in_quick_succession_do_not_use_up_a_runs_tries(site, upstream):
    upstream.script(calling("look", "slow"), Reply("Fine."))
    gateway = await site.start(is_process=True)
    response = await submit(gateway)
    for kills in range(1, 9):
        if kills <= 5:  # The last try begins only in a process that has lasted far longer.
            await eventually(lambda kills=kills: len(site.starts) == kills)
        gateway.process.kill()
        await gateway.exited()
        gateway = await site.start(is_process=True)
    gateway.process.terminate()  # A run that waits for its try is handed back as it was.
    assert await gateway.exited() == 0
    site.let_slow_tools_end()
    gateway = await site.start(is_process=True)
    assert (await ended(gateway, response, timeout=120)).output_text == "Fine."


@on_sqlite
async def test_a_run_that_cannot_be_read_without_a_crash_is_failed(site, upstream, monkeypatch):
    upstream.script(calling("look", "slow"))
    async with site.gateway() as gateway:
        response = await submit(gateway)
        await eventually(lambda: site.starts)
    monkeypatch.setattr(detached, "TOOLS", detached.TOOLS + READING_KILLS)
    _, (final,) = await restarted_until_ended(site, [response], 10)
    assert final.status == "failed"
