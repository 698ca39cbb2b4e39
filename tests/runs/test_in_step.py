"""On a busy server runs keep in step. History makes any run's record a little after its end."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from agentpier.core.errors import RunAborted
from agentpier.core.run import Run
from agentpier.runs.active import BUSY
from agentpier.state import history
from agentpier.state.interface import RunQuery
from tests.support.gateway import eventually, openai_env
from tests.support.state import Deployment, finished_run, usage_in
from tests.support.upstream import Reply

CONFIG = {"keys": {"a": {"key": "a", "max_concurrent": 1, "budget_usd": 100}}}
A = {"authorization": "Bearer a"}
STEPS = 5


@pytest.fixture(autouse=True)
def _no_timer_makes_the_records(monkeypatch):
    monkeypatch.setattr(history, "_RECORD_DELAY", 600)


@asynccontextmanager
async def busy(start, upstream):
    """A gateway with enough requests under way, whose bodies never come."""
    gateway = await start(CONFIG, {**openai_env(upstream), "AP_API_KEY": "admin"})

    async def never():
        yield b"{"
        await asyncio.Event().wait()

    posts = [gateway.http.post("/v1/chat/completions", content=never()) for _ in range(BUSY)]
    waiting = [asyncio.create_task(post) for post in posts]
    await eventually(lambda: len(gateway.engine.active) == BUSY)
    try:
        yield gateway
    finally:
        for task in waiting:
            task.cancel()
        await asyncio.wait(waiting)


@pytest.mark.parametrize("stream", [False, True])
async def test_each_answer_is_in_history_as_soon_as_its_client_has_it(start, upstream, stream):
    async with busy(start, upstream) as gateway:
        ended = []
        gateway.engine.observers.append(ended.append)

        async def ask():
            answer = await gateway.chat("gpt-4o", stream=stream)
            run = await gateway.http.get(f"/runs/{answer.id.replace('chatcmpl-', 'run_')}")
            return answer.choices[0].message.content, run.json()["outcome"]

        upstream.script(*[Reply("ok")] * 20)
        assert await asyncio.gather(*(ask() for _ in range(20))) == [("ok", "success")] * 20
        assert [run.keeps_in_step for run in ended] == [True] * 20


@pytest.mark.parametrize("step", range(STEPS))
async def test_a_run_that_is_stopped_between_steps_holds_nothing(
    start, upstream, monkeypatch, step
):
    async with busy(start, upstream) as gateway:
        active, next_step, steps = gateway.engine.active, Run.next_step, iter(range(100))

        def stopping(run):
            if next(steps) == step:
                gateway.engine.loop.call_soon(active.abort, run.id, RunAborted("Stop."))
            return next_step(run)

        monkeypatch.setattr(Run, "next_step", stopping)
        upstream.script(Reply("ok"), Reply("ok"))
        first = await gateway.post("gpt-4o", headers=A)
        # The last step comes after the run's end, and only sends its answer.
        assert ("Stop." in first.text) == (step < STEPS - 1)
        assert (await gateway.post("gpt-4o", headers=A)).status_code == 200
        runs = (await gateway.http.get("/runs", headers=A)).json()["data"]
        balance = (await gateway.http.get("/usage/balance", headers=A)).json()
        costs = [run["cost_usd"] for run in runs if run.get("cost_usd")]
        assert (len(runs), len(costs)) == (2, len(upstream.requests))
        assert balance["spent_usd"] == pytest.approx(sum(costs))


async def test_every_reader_finds_a_run_that_has_no_record_yet(tmp_path):
    async with Deployment(tmp_path) as deployment:
        state = await deployment.open()
        state.history.add(first := finished_run())
        assert (await state.history.get(first.id))["outcome"] == "success"
        state.history.add(finished_run())
        assert len((await state.history.page(RunQuery())).data) == 2
        state.history.add(finished_run())
        assert [row.runs for row in await usage_in(state)] == [3]
        state.history.add(last := finished_run())
        await state.aclose()
        assert await (await deployment.open()).history.get(last.id)


async def test_a_run_that_nobody_asks_for_is_stored_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_RECORD_DELAY", 0.01)
    async with Deployment(tmp_path) as deployment:
        state = await deployment.open()
        state.history.add(run := finished_run())
        (stored,) = await eventually(lambda: state.history.stored(RunQuery()))
        assert stored.id == run.id
