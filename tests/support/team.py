"""A key with limits, on one process and on two replicas. Import the fixtures that a test needs."""

import itertools

import openai
import pytest

from tests.support.gateway import openai_env, user
from tests.support.upstream import Reply
from tests.support.valkey import ValkeyServer

# Prompts are free, and a token of answer costs a tenth of a cent.
PRICES = {"openai/gpt-4o": {"input": 0, "output": 1000}, "openai/own": {"input": 0, "output": 1000}}


class Team:
    """The key `team`, spread over the replicas in turn."""

    def __init__(self, gateways):
        self.gateways = gateways
        self._next = itertools.cycle(gateways)

    async def raw(self, model="gpt-4o", prompt="Hi", key="team-key", **fields):
        client = next(self._next).openai.with_options(api_key=key)
        create = client.chat.completions.with_raw_response.create
        return await create(model=model, messages=user(prompt), **fields)

    async def refusal(self, error=openai.RateLimitError, **fields):
        with pytest.raises(error) as caught:
            await self.raw(**fields)
        return caught.value

    async def balance(self):
        headers = {"authorization": "Bearer team-key"}
        return (await self.gateways[0].http.get("/usage/balance", headers=headers)).json()


def config(**limits):
    keys = {"team": {"key": "team-key", **limits}, "free": {"key": "free-key"}}
    return {"keys": keys, "prices": PRICES, "providers": {"openai": {"retries": 0}}}


@pytest.fixture(params=["local", "valkey"])
async def server(request, tmp_path):
    if request.param == "local":
        yield None
    else:
        async with ValkeyServer(tmp_path / "valkey", persist=True) as server:
            yield server


@pytest.fixture
def env(upstream, server):
    upstream.default = Reply("Fine.")
    return openai_env(upstream) | ({"AP_VALKEY_URL": server.url} if server else {})


@pytest.fixture
def team_with(env, start, server):
    async def team_with(**limits):
        return Team([await start(config(**limits), env) for _ in range(2 if server else 1)])

    return team_with
