import asyncio
import gc
import threading

import pytest

from agentpier.state.local.job_thread import JobThread


async def test_jobs_run_in_order_and_one_that_is_cancelled_in_the_queue_is_skipped():
    thread, go, done = JobThread("jobs"), threading.Event(), []
    jobs = [go.wait, lambda: done.append(1), lambda: done.append(2), lambda: done.append(3)]
    tasks = [asyncio.create_task(thread.do(job)) for job in jobs]
    await asyncio.sleep(0)
    tasks[2].cancel()
    tasks[0].cancel()
    go.set()
    await asyncio.wait(tasks)
    assert done == [1, 3]
    with pytest.raises(ZeroDivisionError):
        await thread.do(lambda: 1 / 0)
    thread.close()
    with pytest.raises(RuntimeError, match="has ended"):
        await thread.do(list)


async def test_the_thread_ends_with_its_owner():
    running = await JobThread("jobs").do(threading.current_thread)
    await asyncio.to_thread(running.join)


async def test_jobs_leave_nothing_for_the_garbage_collector():
    thread = JobThread("jobs")
    gc.collect()
    gc.disable()
    try:
        for _ in range(500):
            await thread.do(lambda: None)
        assert gc.collect() < 500
    finally:
        gc.enable()
        thread.close()
