import asyncio

from agentpier.core.threads import in_thread_if, working_for


async def test_one_keys_queue_of_large_work_does_not_come_before_anothers():
    order = []

    async def work(key):
        working_for.set(key)
        await in_thread_if(True, order.append, key)

    await asyncio.gather(*map(work, "aaaaab"))
    assert order.index("b") == 1
