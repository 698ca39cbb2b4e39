import pytest
from aiohttp import web

from tests.support.fake_gemini import FakeGemini
from tests.support.fake_openai import FakeOpenAI
from tests.support.upstream import KEY


@pytest.mark.parametrize(
    ("kind", "provider", "model", "tokens"),
    [
        (FakeOpenAI, "openai", "text-embedding-3-small", 7),
        # Google reports no count, so the first batch is estimated at two tokens a text.
        (FakeGemini, "google", "gemini-embedding-001", 200),
    ],
)
async def test_the_batches_before_a_refused_one_are_charged(start, kind, provider, model, tokens):
    class RefusingTheSecond(kind):
        async def embed(self, request):
            if self.requests:
                return web.json_response(self.envelope(400, "An input is too long."), status=400)
            return await super().embed(request)

    async with RefusingTheSecond() as fake:
        providers = {provider: {"base_url": fake.base_url, "api_key": KEY}}
        keys = {"team": {"key": "team-key", "budget_usd": 1}}
        facts = {model: {"max_embedding_inputs": 100}}
        gw = await start({"providers": providers, "keys": keys, "capabilities": facts})
        headers = {"authorization": "Bearer team-key"}
        body = {"model": model, "input": ["12345678"] * 101}
        assert (await gw.http.post("/v1/embeddings", json=body, headers=headers)).status_code == 400
    (run,) = (await gw.http.get("/runs", headers=headers)).json()["data"]
    balance = (await gw.http.get("/usage/balance", headers=headers)).json()
    assert run["input_tokens"] == tokens
    assert balance["spent_usd"] == pytest.approx(run["cost_usd"])
    assert balance["spent_usd"] > 0
