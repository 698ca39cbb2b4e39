"""Times the search for runs in a large history: `python -m benchmarks.history [RUNS] [VALKEY_URL]`.

Give it a Valkey that holds nothing else. One run in 10,000 has the rare user, and as many the rare
model; half of the others have one user.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agentpier.config.schema import HistoryConfig
from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run
from agentpier.state.interface import RunQuery, State
from agentpier.state.local.store import LocalState
from agentpier.state.shared.store import SharedState

QUERIES = {
    "a rare user": RunQuery(user="rare"),
    "a rare served model": RunQuery(served_model="rare"),
    "a common user": RunQuery(user="common"),
    "a common user, and a rare model": RunQuery(user="common", served_model="rare"),
    "a common model, and no such outcome": RunQuery(served_model="common", outcome="error"),
}


async def fill(state: State, count: int) -> None:
    for n in range(count):
        user = "rare" if n % 10_000 == 1 else "common" if n % 2 == 0 else None
        run = Run(Request(model="auto", messages=[], params={"user": user}), ADMIN, lambda *_: None)
        run.outcome, run.provider, run.model = "success", "p", "common" if n % 10_000 else "rare"
        state.history.add(run)
        if n % 1000 == 0:
            await state.history.commit()
    await state.history.commit()


async def main(count: int, url: str | None) -> None:
    config = HistoryConfig(max_size_mb=4096)
    with tempfile.TemporaryDirectory() as folder:
        state: State = await (
            SharedState.open(url, config, None) if url else LocalState.open(Path(folder), config)
        )
        began = time.process_time()
        await fill(state, count)
        print(f"Making and storing a run: {(time.process_time() - began) / count * 1e6:.0f} µs")
        for name, query in QUERIES.items():
            times = []
            for _ in range(7):
                began = time.perf_counter()
                page = await state.history.page(query)
                times.append(time.perf_counter() - began)
            print(f"{name}: {len(page.data)} runs in {statistics.median(times) * 1e3:.1f} ms")
        await state.aclose()


if __name__ == "__main__":
    asyncio.run(main(int((sys.argv[1:] or [200_000])[0]), next(iter(sys.argv[2:]), None)))
