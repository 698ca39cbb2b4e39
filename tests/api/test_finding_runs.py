"""Finding runs, and learning what became of them, on both stores."""

import asyncio
from itertools import product

import pytest

from agentpier.state.shared.client import PREFIX
from tests.support.gateway import eventually, openai_env
from tests.support.upstream import Call, Failure, Reply
from tests.support.valkey import valkey as valkey

ADMIN, ANN, BOB = (f"made-up-{name}-key-0123456789" for name in ("admin", "ann", "bob"))
TOOL = 'from agentpier import tool\n@tool\ndef pay() -> str:\n    """Pay."""\n    return "Paid."'


def held_by(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(params=["sqlite", "valkey"])
def store(request):
    is_shared = request.param == "valkey"
    return {"AP_VALKEY_URL": request.getfixturevalue("valkey").url} if is_shared else {}


@pytest.fixture
async def gw(store, start, upstream):
    config = {
        "keys": {"ann": {"key": ANN}, "bob": {"key": BOB}},
        "python_tools": ["till.py"],
        "profiles": {
            "desk": {"model": "gpt-4o"},
            "till": {"model": "gpt-4o", "tools": ["till.*"], "approve": ["till.*"]},
        },
    }
    env = openai_env(upstream) | store | {"AP_API_KEY": ADMIN}
    return await start(config, env, {"till.py": TOOL})


async def found(gw, key=ADMIN, **filters):
    page = await gw.http.get("/runs", params=filters, headers=held_by(key))
    return [run["id"] for run in page.json()["data"]]


async def test_runs_are_found_by_user_served_model_and_id(gw, upstream):
    upstream.default = Reply("Hi.")
    made, users = [], (None, "é:1", 'z"')
    for user, model, key in product(users, ("desk", "gpt-4.1"), (ANN, BOB)):
        answer = await gw.post(model, headers=held_by(key), user=user)
        served = answer.headers["x-agentpier-model"]
        made.insert(0, (answer.headers["x-agentpier-run-id"], user, served, key))
    await gw.engine.state.history.commit()
    for user, served, key in product(users, (None, "gpt-4o"), (ADMIN, ANN)):
        assert await found(gw, key, user=user, served_model=served) == [
            id
            for id, *run in made
            if user in (None, run[0]) and served in (None, run[1]) and key in (ADMIN, run[2])
        ]
    id = answer.json()["id"]
    assert await found(gw, id=id) == await found(gw, BOB, id=made[0][0]) == [made[0][0]]
    assert await found(gw, ANN, id=id) == await found(gw, id=id, outcome="error") == []


async def test_runs_from_before_the_indexes_are_added_to_them(valkey, start, upstream):
    env = openai_env(upstream) | {"AP_VALKEY_URL": valkey.url}
    old = await start(env=env)
    upstream.script(Reply("Hi."))
    await old.chat("gpt-4o", user="ann")
    await old.engine.state.history.commit()
    named = f"{PREFIX}runs:*:[us]*:*:*"
    await valkey.call("DEL", f"{PREFIX}runs-named", *await valkey.call("KEYS", named))
    assert await found(old, user="ann") == []
    new = await start(env=env)
    await eventually(lambda: found(new, user="ann", served_model="gpt-4o"))


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses"])
async def test_a_malformed_request_is_found_by_its_model_and_says_why(start, path):
    gw = await start()
    await gw.http.post(path, json={"model": "desk", "user": "eve", "messages": 5, "input": 5})
    (id,) = await found(gw, model="desk", user="eve")
    assert "got `int`" in (await gw.http.get(f"/runs/{id}")).json()["events"][-2]["message"]


async def reason(gw, id):
    events = (await gw.http.get(f"/runs/{id}")).json()["events"]
    return next((e["reason"] for e in events if e["type"] == "agent.message.cancel"), None)


@pytest.mark.parametrize(("key", "who"), [(ADMIN, "the admin"), (ANN, "the key `ann`")])
@pytest.mark.parametrize("background", [False, True])
async def test_a_run_says_who_cancelled_it(gw, upstream, key, who, background):
    upstream.script(Reply(calls=[Call("pay")]))
    body = {"model": "till", "input": "Pay.", "background": background}
    asking = asyncio.create_task(gw.http.post("/v1/responses", json=body, headers=held_by(ANN)))
    id = (await eventually(lambda: gw.events_of("agent.input.request")))[0]["run_id"]
    await eventually(lambda: not (background and gw.engine.active))
    assert (await gw.http.post(f"/runs/{id}/cancel", headers=held_by(BOB))).status_code == 404
    await gw.http.post(f"/runs/{id}/cancel", headers=held_by(key))
    assert await eventually(lambda: reason(gw, id)) == f"The run was cancelled on request by {who}."
    await asking


async def test_a_detached_runs_answer_is_for_its_key_and_the_admin(gw, upstream):
    upstream.script(Failure(500), Reply("All done.", reasoning="Hm."))
    body = {"model": "desk", "input": "Go.", "background": True}
    await gw.http.post("/v1/responses", json=body, headers=held_by(ANN))
    (id,) = await eventually(lambda: found(gw, outcome="success"))
    answers = [await gw.http.get(f"/runs/{id}/answer", headers=held_by(k)) for k in (ANN, ADMIN)]
    whole = {"text": "All done.", "reasoning": "Hm.", "tool_calls": []}
    assert [answer.json() for answer in answers] == [whole, whole]
    assert (await gw.http.get(f"/runs/{id}/answer", headers=held_by(BOB))).status_code == 404
