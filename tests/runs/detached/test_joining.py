"""`on_disconnect: continue`, and the resends that join such a run."""

import asyncio

import pytest

from benchmarks.soak.rig import text_of
from tests.support.detached import ANN, BOB, calling, decide, on_sqlite, submit, waiting
from tests.support.gateway import eventually, user
from tests.support.responses_client import socket_to
from tests.support.upstream import Failure, Reply

GEMINI = {"contents": [{"parts": [{"text": "Go"}]}]}
ASKED = {
    "chat": ("/v1/chat/completions", {"model": "steady", "messages": user("Go")}),
    "messages": ("/v1/messages", {"model": "steady", "messages": user("Go"), "max_tokens": 99}),
    "responses": ("/v1/responses", {"model": "steady", "input": "Go", "store": False}),
    "gemini": ("/v1beta/models/steady:generateContent", GEMINI),
}
KEYED, RETRY = {"idempotency-key": "one"}, {"x-stainless-retry-count": "1"}


def ask(gateway, headers=None, dialect="chat", key=ANN, **fields):
    path, body = ASKED[dialect]
    if dialect == "gemini" and fields.pop("stream", False):
        path = path.replace("generate", "streamGenerate") + "?alt=sse"
    headers = {"authorization": f"Bearer {key}", **(headers or {})}
    return gateway.http.post(path, json=body | fields, headers=headers)


@on_sqlite
async def test_in_every_dialect_a_run_goes_on_and_a_resend_gets_its_answer(site, upstream):
    site.ann["max_concurrent"] = 1
    gateway = await site.start()
    for number, (dialect, stream) in enumerate((d, s) for d in ASKED for s in (False, True)):
        go, headers = asyncio.Event(), RETRY if stream else {"idempotency-key": dialect}
        upstream.script(calling("act", text="Wait."), Reply("Finished.", after=go))
        first = asyncio.create_task(ask(gateway, {} if stream else headers, dialect, stream=stream))
        await eventually(lambda: len(upstream.requests) == 2 * number + 2)  # noqa: B023
        first.cancel()
        joined = asyncio.create_task(ask(gateway, headers, dialect, stream=stream))
        await asyncio.sleep(0.02)
        go.set()
        answer = await joined
        assert answer.status_code == 200, answer.text
        assert "Wait." in answer.text
        assert "Finished." in answer.text
        assert answer.headers["x-agentpier-provider"] == "openai"
        assert (await ask(gateway, headers, dialect, stream=stream)).text == answer.text
    runs = (await gateway.http.get("/runs")).json()["data"]
    assert [run["outcome"] for run in runs] == ["success"] * 8
    assert len(site.starts) == 8


async def test_only_the_same_request_of_the_same_key_joins(site, upstream):
    first, second = await site.pair()
    upstream.default = Reply("Hello.")
    twins = await asyncio.gather(*[ask(gateway, KEYED) for gateway in (first, second) * 2])
    assert (len({answer.json()["id"] for answer in twins}), len(upstream.requests)) == (1, 1)
    other = await ask(second, KEYED, messages=user("Stop"))
    assert (other.status_code, other.json()["error"]["code"]) == (422, "idempotency_key_reused")
    news = [
        await ask(second, KEYED, key=BOB),
        await ask(second),
        await ask(second),
        await ask(second, RETRY, key=BOB),
        await ask(second, RETRY, temperature=0.5),
    ]
    assert len({answer.json()["id"] for answer in (*news, twins[0])}) == 6
    assert (await ask(first, RETRY)).json() == news[2].json()
    same = [
        (await submit(gateway, extra_headers={"idempotency-key": "b"})).id
        for gateway in (first, second)
    ]
    assert same[0] == same[1]


@on_sqlite
@pytest.mark.parametrize("has_run_tool", [False, True])
async def test_a_failure_is_joined_only_if_a_tool_has_run(site, upstream, has_run_tool):
    gateway = await site.start()
    upstream.script(*[calling("act")] * has_run_tool, Failure(400, "Broken."), Reply("Mended."))
    assert (await ask(gateway, KEYED)).status_code == 400
    for _ in range(2):
        assert ("Broken." if has_run_tool else "Mended.") in (await ask(gateway, KEYED)).text


@on_sqlite
async def test_a_refused_requests_retry_and_an_overtaken_original(site, upstream):
    site.ann["max_concurrent"] = 1
    gateway, original = await site.start(), {"x-stainless-retry-count": "0"}
    upstream.script(calling("risky", "slow"), Reply("Done."))
    overtaking = asyncio.create_task(ask(gateway, RETRY))
    (approval,) = await waiting(gateway)
    late = asyncio.create_task(ask(gateway, original))
    await asyncio.sleep(0.05)
    await decide(gateway, approval)
    await eventually(lambda: site.starts)
    assert [(await ask(gateway, each)).status_code for each in (original, RETRY)] == [429, 429]
    site.let_slow_tools_end()
    assert (await late).json() == (await overtaking).json()


@on_sqlite
async def test_a_websocket_continues_a_detached_response_that_was_not_stored(site, upstream):
    gateway = await site.start()
    upstream.script(Reply("First."), Reply("Second."))
    async with socket_to(gateway, ANN) as socket:
        first = await socket.ask(model="steady", store=False)
        await socket.ask(model="steady", store=False, previous_response_id=first["response"]["id"])
    assert "First." in str(upstream.last)
    headers = {"authorization": f"Bearer {ANN}"}
    unstored = await gateway.http.get(f"/v1/responses/{first['response']['id']}", headers=headers)
    assert unstored.status_code == 404


async def test_a_stream_that_cannot_take_words_back_never_gets_lost_ones(site, upstream):
    upstream.script(Reply("These words are lost for good", hold_after=4), Reply("These stay."))
    async with site.gateway() as gateway:
        path, body = ASKED["chat"]
        headers, text = {"authorization": f"Bearer {ANN}", **KEYED}, ""
        asking = gateway.http.stream("POST", path, json=body | {"stream": True}, headers=headers)
        async with asking as first:
            async for line in first.aiter_lines():
                text += line
                if '"These"' in line:
                    await gateway.engine.drain(0)
        assert '"These"' in text
        assert "server_overloaded" in text
    joined = await ask(await site.start(), KEYED, stream=True)
    assert text_of(joined.content) == "These stay."


@on_sqlite
async def test_a_chat_shows_what_it_waits_for(site, upstream):
    site.profile["status_updates"] = True
    gateway = await site.start()
    upstream.script(calling("risky"), Reply("Done."))
    said = ""
    async for chunk in await gateway.openai.chat.completions.create(
        **ASKED["chat"][1], stream=True
    ):
        if "Waiting for approval" in str(getattr(chunk, "event", "")):
            await decide(gateway, *await waiting(gateway))
        said += chunk.choices[0].delta.content or ""
    assert said == "Done."
