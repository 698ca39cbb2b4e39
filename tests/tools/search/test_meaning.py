import asyncio

import pytest
from aiohttp import web

from agentpier.tools.search import meaning
from tests.support.fake_openai import FakeOpenAI
from tests.support.kitchen import results
from tests.support.many_tools import search, start_many
from tests.support.upstream import KEY, Reply


class Embedder(FakeOpenAI):
    """To it, `seven` means what `topic7` does, and all else means one other thing."""

    fault = None

    async def embed(self, request):
        body = await request.json()
        self.requests.append(body)
        if self.fault == "down":
            return web.json_response(self.envelope(500, "Down."), status=500)
        if self.fault == "hung":
            await asyncio.Event().wait()
        vectors = [[1, 0] if "seven" in t or "topic7 " in t else [0, 1] for t in body["input"]]
        if self.fault == "uneven":
            vectors[-1].append(1)
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return web.json_response({"data": data, "usage": {"prompt_tokens": 100}})

    @property
    def inputs(self):
        return [text for body in self.requests for text in body["input"]]


@pytest.fixture
async def embedder():
    async with Embedder() as fake:
        yield fake


@pytest.fixture
async def gateway(start, upstream, embedder):
    extra = {
        "providers": {"near": {"base_url": embedder.base_url, "api_key": KEY, "retries": 0}},
        "prices": {"near/mini": {"input": 1000}},
        "keys": {"ann": {"key": "ann-key", "models": ["it"], "budget_usd": 5, "max_concurrent": 1}},
    }
    profile = {"tool_search": "on", "tool_search_model": "near/mini"}
    return await start_many(start, upstream, env={"AP_API_KEY": "boss"}, extra=extra, **profile)


async def ask(gateway, upstream, *queries):
    upstream.script(Reply(calls=[search(query).calls[0] for query in queries]), Reply("ok"))
    response = await gateway.post("it", queries[0], headers={"authorization": "Bearer ann-key"})
    assert response.status_code == 200
    return response, [text.splitlines()[1:2] for text in results(upstream.last)]


async def test_vectors_are_made_once_and_charged_to_the_key(gateway, upstream, embedder):
    response, firsts = await ask(gateway, upstream, "seven", "topic3")
    assert firsts == [["- tool_7"], ["- tool_3"]]
    assert response.json()["usage"]["prompt_tokens"] == 20
    await gateway.engine.rebuild()
    assert (await ask(gateway, upstream, "number seven"))[1] == [["- tool_7"]]
    assert len(embedder.inputs) == len(set(embedder.inputs)) == 2 * 20 + 3
    usage = (await gateway.http.get("/usage", params={"group_by": "model"})).json()["data"]
    assert [row["input_tokens"] for row in usage if "near/mini" in row.values()] == [400]
    ann = (
        await gateway.http.get("/usage/balance", headers={"authorization": "Bearer ann-key"})
    ).json()
    assert ann["spent_usd"] == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("fault", ["down", "hung", "uneven"])
async def test_without_its_model_a_search_goes_by_words(
    gateway, upstream, embedder, fault, monkeypatch
):
    monkeypatch.setattr(meaning, "QUERY_SECONDS", 0.05 if fault == "hung" else 10)
    embedder.fault = fault
    response, firsts = await ask(gateway, upstream, "topic3")
    assert firsts == [["- tool_3"]]
    assert response.headers["x-agentpier-dropped-params"] == "tool_search_model"
    embedder.fault = None
    assert (await ask(gateway, upstream, "seven"))[1] == [[] if fault == "hung" else ["- tool_7"]]
