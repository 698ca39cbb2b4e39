"""A profile's `models`: one name, several deployments."""

import json
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.runners import failover
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import function, user
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.support.valkey import ValkeyServer

NAMES = ("east", "west", "spare")


@pytest.fixture
async def hosts(monkeypatch):
    monkeypatch.setattr(failover, "FIRST_DELAY", 0.001)
    async with AsyncExitStack() as stack:
        fakes = {name: await stack.enter_async_context(FakeOpenAI("compatible")) for name in NAMES}
        for fake in fakes.values():
            fake.default = lambda body: Reply(f"Answer {len(body['messages'])}.")
        yield fakes


def config(hosts, east=1, west=1, **profile):
    models = [{"model": "east/m", "weight": east}, {"model": "west/m", "weight": west}]
    return {
        "providers": {n: {"base_url": f.base_url, "api_key": KEY} for n, f in hosts.items()},
        "profiles": {"it": {"models": models, **profile}},
    }


async def ask(gateway, messages, headers=None, **fields):
    """Who answered. The answer is added to `messages`."""
    response = await gateway.post("it", messages=messages, headers=headers, **fields)
    assert response.status_code == 200, response.text
    messages.append(response.json()["choices"][0]["message"])
    return response.headers["x-agentpier-provider"]


def calls(hosts):
    return [len(fake.requests) for fake in hosts.values()]


EXAMPLES = [*user("2 + 2"), {"role": "assistant", "content": "4"}]
OPENINGS = {
    "one system prompt": lambda n: [{"role": "system", "content": "Be kind."}, *user(f"No. {n}")],
    "one greeting": lambda n: user("Hi"),
    "one set of examples": lambda n: [*EXAMPLES, *user(f"{n} + 1")],
}


@pytest.mark.parametrize("opening", OPENINGS)
async def test_new_conversations_are_shared_by_weight(start, hosts, opening):
    gateway = await start(config(hosts, east=3))
    served = Counter([await ask(gateway, OPENINGS[opening](n)) for n in range(150)])
    assert 10 < served["west"] < 75  # Over four standard deviations from a quarter.


async def test_a_conversation_stays_across_replicas_and_new_weights(start, hosts, tmp_path):
    async with ValkeyServer(tmp_path / "valkey") as server:
        env = {"AP_VALKEY_URL": server.url}
        replicas = [await start(config(hosts, *w), env) for w in ((1, 1), (99, 1), (1, 99))]
        homes = set()
        for n in range(12):
            history, served = [], set()
            for turn, replica in enumerate(replicas * 2):
                history += user(f"Turn {turn} of {n}")
                # This client changes its system prompt, and keeps only a few messages.
                sent = [{"role": "system", "content": f"It is {turn} o'clock."}, *history[-5:]]
                served.add(await ask(replica, sent))
                history.append(sent[-1])
            assert len(served) == 1
            homes |= served
        assert homes == {"east", "west"}
        for replica in replicas:
            await replica.engine.aclose()


async def test_gateways_with_no_common_store_agree_on_a_conversation(start, hosts):
    gateways = [await start(config(hosts)) for _ in range(2)]
    for n in range(8):
        history = user(f"Topic {n}")
        first = await ask(gateways[0], history)
        assert await ask(gateways[1], [*history, *user("More")]) == first


async def test_an_id_or_a_cache_key_names_the_conversation(start, hosts):
    gateway = await start(config(hosts))
    header = {"x-agentpier-conversation-id": "c1"}
    assert len({await ask(gateway, user(f"{n}"), header) for n in range(12)}) == 1
    assert len({await ask(gateway, user(f"{n}"), prompt_cache_key="k") for n in range(12)}) == 1


async def test_an_agents_tool_turns_stay_where_a_failover_put_them(start, hosts):
    gateway = await start(config(hosts, east=10**9))
    hosts["east"].script(Failure(500))
    hosts["west"].default = Reply(calls=[Call("look")])
    history = user("Fix it.")
    for _ in range(4):
        assert await ask(gateway, history, tools=[function("look")]) == "west"
        id = history[-1]["tool_calls"][0]["id"]
        history.append({"role": "tool", "tool_call_id": id, "content": "ok"})
    assert calls(hosts) == [1, 4, 0] and await ask(gateway, user("New")) == "east"


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [(Failure(429), 1), (Failure(429, headers={"retry-after": "60"}), 1), (Failure(503), 5)],
)
async def test_a_deployment_in_trouble_is_passed_over(start, hosts, failure, attempts):
    gateway = await start(config(hosts, west=0))
    hosts["east"].default = failure
    assert {await ask(gateway, user(f"{n}")) for n in range(10)} == {"west"}
    assert calls(hosts) == [attempts, 10, 0]


async def test_fallbacks_come_after_each_deployment_has_had_its_retries(start, hosts):
    gateway = await start(config(hosts, fallbacks=["spare/m"], params={"min_p": 0.1}))
    hosts["east"].default = hosts["west"].default = Failure(500)
    assert await ask(gateway, user("Hi")) == "spare" and calls(hosts) == [3, 3, 1]
    assert ["min_p" in fake.last for fake in hosts.values()] == [True, True, False]


async def test_a_key_with_a_budget_gets_the_priced_one_and_only_by_the_profile(start, hosts):
    keys = {"team": {"key": "team-key", "models": ["it"], "budget_usd": 5}}
    prices = {"west/m": {"input": 0, "output": 1000}}
    gateway = await start(config(hosts, east=99) | {"keys": keys, "prices": prices})
    team = {"authorization": "Bearer team-key"}
    assert {await ask(gateway, user(f"{n}"), team, max_tokens=9) for n in range(4)} == {"west"}
    balance = await gateway.http.get("/usage/balance", headers=team)
    assert balance.json()["spent_usd"] == pytest.approx(0.02)
    assert (await gateway.post("west/m", headers=team)).status_code == 403


async def test_embeddings_are_balanced_but_never_mixed(start, hosts):
    settings = config(hosts, fallbacks=["spare/m"])
    settings["profiles"]["it"]["models"].append({"model": "spare/other", "weight": 99})
    gateway = await start(settings)

    async def embed():
        return await gateway.http.post("/v1/embeddings", json={"model": "it", "input": "a"})

    served = {(await embed()).headers["x-agentpier-provider"] for _ in range(24)}
    assert served == {"east", "west"}
    await hosts["east"].__aexit__(None, None, None)
    assert {(await embed()).headers["x-agentpier-provider"] for _ in range(8)} == {"west"}


async def test_resolve_and_the_model_list_tell_of_all_deployments(start, hosts):
    settings = config(hosts, east=3, fallbacks=["spare/m"])
    settings["profiles"]["it"]["models"].insert(0, "claude-haiku-4-5")
    windows = {"east/m": 32_000, "west/m": 8000}
    settings["capabilities"] = {name: {"max_input_tokens": n} for name, n in windows.items()}
    gateway = await start(settings)
    route = (await gateway.http.get("/resolve?model=it")).json()
    assert [(to["provider"], to["weight"]) for to in route["deployments"]] == [
        ("east", 3),
        ("west", 1),
    ]
    assert route["fallbacks"] == [{"provider": "spare", "model": "m"}]
    assert "`claude-haiku-4-5` is skipped (provider_not_configured)" in route["reason"]
    assert (await gateway.http.get("/v1/models/it")).json()["context_length"] == 8000


@pytest.mark.parametrize(
    "profile", [{"model": "a", "models": ["b"]}, {"models": [{"model": "a", "weight": -1}]}]
)
def test_a_mistake_is_refused(tmp_path, profile):
    (tmp_path / "agentpier.yaml").write_text(json.dumps({"profiles": {"it": profile}}))
    with pytest.raises(ConfigError, match=r"profiles\.it"):
        Sources(tmp_path, {}).read()
