import asyncio
import gc
import weakref

from agentpier.core.countdowns import countdowns
from agentpier.core.threads import working_for


async def test_each_ends_in_its_own_time_and_a_cancelled_one_never():
    loop = asyncio.get_running_loop()
    timers, ended = countdowns(loop, 0.05), asyncio.Queue()

    def start(name):
        started = loop.time()

        def end():
            ended.put_nowait((name, loop.time() >= started + 0.05))

        timers.start(end)
        return end

    timers.cancel(start("cancelled"))
    start("first")
    await asyncio.sleep(0.02)
    start("second")
    assert [await ended.get(), await ended.get()] == [("first", True), ("second", True)]
    start("after a pause")
    assert await ended.get() == ("after a pause", True)


async def test_a_short_one_does_not_wait_behind_a_long_one():
    loop, ended = asyncio.get_running_loop(), asyncio.Queue()
    countdowns(loop, 600).start(lambda: ended.put_nowait("long"))
    countdowns(loop, 0.01).start(lambda: ended.put_nowait("short"))
    assert await ended.get() == "short"


async def test_a_callback_does_not_see_the_context_of_whoever_started_the_timer():
    ended = asyncio.Queue()
    working_for.set("ann")
    countdowns(asyncio.get_running_loop(), 0.01).start(lambda: ended.put_nowait(working_for.get()))
    assert await ended.get() == ""


async def test_one_that_was_held_while_the_loop_had_no_timer_for_it_still_works():
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    timers = countdowns(loop, 0.01)
    await asyncio.sleep(0.03)
    timers.start(ended.set)
    await ended.wait()
    assert countdowns(loop, 0.01) is timers


def test_a_closed_loop_is_not_kept():
    async def leave_one():
        countdowns(loop := asyncio.get_running_loop(), 600).start(print)
        return weakref.ref(loop)

    loop = asyncio.run(leave_one())
    gc.collect()
    assert loop() is None
