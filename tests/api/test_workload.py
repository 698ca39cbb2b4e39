"""One key's runs and answers leave room for the other keys."""

import asyncio
import gc
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from agentpier.api.memory import tune_collector
from agentpier.core.errors import RunAborted
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, openai_env
from tests.support.sockets import chat_request, connect, head
from tests.support.upstream import Reply

KEYS = {"keys": {"a": {"key": "a"}, "b": {"key": "b"}}}
A, B = {"authorization": "Bearer a"}, {"authorization": "Bearer b"}
UNREADABLE = "x" * (8 << 20)
"""More than the kernel takes for a client that does not read."""


def post(path, **body):
    data = json.dumps(body).encode()
    return head(path, content_length=len(data), **A) + data


@pytest.mark.parametrize(
    ("config", "last"), [(KEYS, 429), ({"keys": {"a": {"key": "a"}}}, 200), ({}, 200)]
)
async def test_the_last_run_is_kept_for_other_keys_if_there_are_any(start, upstream, config, last):
    gateway = await start(config, openai_env(upstream) | {"AP_MAX_CONCURRENT_RUNS": "2"})
    upstream.default = Reply("ok")
    async with connect(gateway.url, head(content_length=10, **A)):
        await eventually(lambda: gateway.engine.active)
        assert (await gateway.post("gpt-4o", headers=A)).status_code == last
        if last == 429:
            assert (await gateway.post("gpt-4o", headers=B)).status_code == 200


@pytest.mark.parametrize("stream", [False, True])
async def test_an_unread_answer_counts_against_its_key(start, upstream, stream):
    gateway = await start(KEYS, openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "60"})
    upstream.default = Reply(UNREADABLE)

    async def status(headers):
        return (await gateway.post("gpt-4o", headers=headers, stream=stream)).text[:2000]

    async with connect(gateway.url, chat_request("gpt-4o", headers=A, stream=stream)) as client:
        await client.read(until=b"xxx")
        assert "AP_MAX_IN_FLIGHT_MB" in await status(A)
        assert "xxx" in await status(B)
        await client.read(until=b"[DONE]" if stream else b"total_tokens")
        assert "xxx" in await status(A)


async def test_an_unread_stream_holds_up_no_large_answer_of_another_key(
    start, upstream, monkeypatch
):
    monkeypatch.setattr("agentpier.providers.answer_size.MOST_BYTES", 9 << 20)
    gateway = await start(KEYS, openai_env(upstream))
    upstream.script(Reply(UNREADABLE), Reply("x" * (4 << 20)))
    async with connect(gateway.url, chat_request("gpt-4o", headers=A, stream=True)) as client:
        await client.read(until=b"xxx")
        async with asyncio.timeout(25):
            assert (await gateway.post("gpt-4o", headers=B)).status_code == 200


async def test_a_responses_stream_refuses_endless_text(start, upstream, monkeypatch):
    monkeypatch.setattr("agentpier.formats.responses.events.MOST_CHARACTERS", 100)
    gateway = await start({}, openai_env(upstream))
    upstream.script(Reply("word " * 30, pace=0.001))
    body = {"model": "gpt-4o", "input": "Hi", "stream": True}
    answer = (await gateway.http.post("/v1/responses", json=body)).text
    assert "upstream_bad_response" in answer and "response.completed" not in answer


class Wide(FakeOpenAI):
    async def embed(self, request):
        self.requests.append(body := await request.json())
        vector = ",".join(["0.1"] * 1024)
        items = [f'{{"index":{at},"embedding":[{vector}]}}' for at in range(len(body["input"]))]
        return web.Response(text=f'{{"data":[{",".join(items)}]}}')


async def test_embeddings_wait_for_those_that_their_key_has_not_read(start):
    async with Wide() as upstream:
        gateway = await start(KEYS, openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "88"})
        body = {"model": "openai/text-embedding-3-large", "input": ["x"] * 600}
        async with connect(gateway.url, post("/v1/embeddings", **body)) as client:
            await client.read(until=b"embedding")
            waiting = asyncio.create_task(gateway.http.post("/v1/embeddings", json=body, headers=A))
            other = await gateway.http.post("/v1/embeddings", json=body, headers=B)
            assert [item["index"] for item in other.json()["data"]] == [*range(600)]
            assert [len(sent["input"]) for sent in upstream.requests] == [512, 88] * 2
        assert (await waiting).content == other.content


async def test_a_crowd_of_runs_ends_a_few_at_a_time(start, upstream, monkeypatch):
    monkeypatch.setattr("agentpier.runs.active._ABORTS_PER_TURN", 2)
    gateway = await start({}, openai_env(upstream))
    active = gateway.engine.active
    async with AsyncExitStack() as stack:
        for _ in range(7):
            await stack.enter_async_context(connect(gateway.url, head(content_length=10)))
        await eventually(lambda: len(active) == 7)
        for run in active:
            active.abort(run.id, RunAborted("Enough."))
        await asyncio.sleep(0)
        assert len(active) >= 3
        await eventually(lambda: not active)


async def test_a_flood_of_one_keys_runs_lets_another_keys_start(start, upstream, monkeypatch):
    monkeypatch.setattr("agentpier.runs.lifecycle.CROWD", 0)
    monkeypatch.setattr("agentpier.runs.active._STARTS_PER_TURN", 1)
    gateway = await start(KEYS, openai_env(upstream))
    started = []
    gateway.engine.observers.append(lambda run: started.append(run.caller.name))
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(gateway.url)) for _ in range(21)]
        await gateway.http.get("/healthz")
        for client, key in zip(clients, [A] * 20 + [B], strict=True):
            await client.send(head(content_length=1, **key) + b"{")
        await eventually(lambda: len(started) == 21)
    assert started.index("b") < 10


def test_passes_are_rarer_only_while_they_find_no_garbage(monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    before = gc.get_threshold()
    gc.collect(0)
    tune_collector([])
    try:
        usual = gc.get_threshold()[0]
        gc.collect(0)
        assert gc.get_threshold()[0] == 2 * usual
        for _ in range(10):
            gc.collect(0)
        assert gc.get_threshold()[0] == 5 * usual
        for _ in range(5000):
            cycle = []
            cycle.append(cycle)
        gc.collect(0)
        assert gc.get_threshold()[0] == usual
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*before)


def test_no_full_collection_comes_while_a_crowd_gathers(monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    before, runs = gc.get_threshold(), [None] * 5000
    tune_collector(runs)
    try:
        gc.collect(1)
        assert gc.get_threshold()[2] > gc.get_count()[2] + 5
        runs.clear()
        gc.collect(0)
        assert gc.get_threshold()[2] == 1
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*before)


async def test_a_stored_response_that_is_not_read_counts_too(start, upstream):
    gateway = await start(KEYS, openai_env(upstream) | {"AP_MAX_IN_FLIGHT_MB": "60"})
    upstream.script(Reply(UNREADABLE))
    body = {"model": "gpt-4o", "input": "Hi"}
    made = (await gateway.http.post("/v1/responses", json=body, headers=A)).json()
    path = f"/v1/responses/{made['id']}"
    assert (await gateway.http.get(path, headers=A)).json() == made
    async with connect(gateway.url, head(path, "GET", **A)) as client:
        await client.read(until=b"xxx")
        assert (await gateway.http.get(path, headers=A)).status_code == 429
