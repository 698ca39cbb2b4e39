import asyncio
import gc
import weakref

from agentpier.core.countdowns import Countdowns
from agentpier.core.threads import working_for
from tests.support.clock import skip


async def test_each_ends_in_its_own_time_and_a_cancelled_one_never():
    loop = asyncio.get_running_loop()
    timers, ended = Countdowns(), asyncio.Queue()

    def start(name):
        started = loop.time()

        def end():
            ended.put_nowait((name, loop.time() >= started + 0.05))

        timers.start(0.05, end)
        return end

    assert timers.cancel(0.05, start("cancelled"))
    start("first")
    await asyncio.sleep(0.02)
    start("second")
    assert [await ended.get(), await ended.get()] == [("first", True), ("second", True)]
    start("after a pause")
    assert await ended.get() == ("after a pause", True)


async def test_a_short_one_does_not_wait_behind_a_long_one():
    timers, ended = Countdowns(), asyncio.Queue()
    timers.start(600, lambda: ended.put_nowait("long"))
    timers.start(0.01, lambda: ended.put_nowait("short"))
    assert await ended.get() == "short"


async def test_a_callback_does_not_see_the_context_of_whoever_started_the_timer():
    ended = asyncio.Queue()
    working_for.set("ann")
    Countdowns().start(0.01, lambda: ended.put_nowait(working_for.get()))
    assert await ended.get() == ""


async def test_one_that_has_ended_cannot_be_cancelled_whatever_still_runs():
    timers, first, second = Countdowns(), asyncio.Event(), asyncio.Event()
    timers.start(600, first.set)
    skip(300)
    timers.start(600, second.set)
    skip(300)
    await first.wait()
    assert [timers.cancel(600, event.set) for event in (first, second)] == [False, True]


def test_a_closed_loop_is_not_kept():
    async def leave_one():
        Countdowns().start(600, print)
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(leave_one())
    gc.collect()
    assert loop() is None
