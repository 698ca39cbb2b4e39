import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor


async def test_the_routes_load_while_the_loops_own_threads_are_taken(start):
    gateway = await start()
    loop, is_over = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    hanging = loop.run_in_executor(None, is_over.wait)
    try:
        assert (await gateway.http.get("/whoami")).status_code == 200
    finally:
        is_over.set()
        await hanging
