"""Detached runs in real processes, which are killed, stopped and paused."""

import asyncio
import json
import signal
import time
from contextlib import suppress

import httpx

from tests.clients.test_node import node
from tests.support.detached import (
    ANN,
    as_key,
    calling,
    charges,
    decide,
    ended,
    events_of,
    on_sqlite,
    on_valkey,
    record_of,
    site,
    submit,
    waiting,
)
from tests.support.gateway import eventually, user
from tests.support.kitchen import results
from tests.support.upstream import Call, Reply

__all__ = ["site"]


async def kill(gateway):
    gateway.process.kill()
    await gateway.exited()


@on_sqlite
async def test_a_run_outlasts_a_kill_in_an_answer_in_a_tool_and_in_a_wait(site, upstream, tmp_path):
    site.ann["budget_usd"] = 50
    gateway = await site.start(is_process=True)
    upstream.script(Reply("This half is lost for good", reasoning="Hm, well.", hold_after=6))
    stream, seen = await submit(gateway, stream=True), []
    while not seen or seen[-1].type != "response.output_text.delta":
        seen.append(await anext(stream))
    response = seen[0].response
    await kill(gateway)
    await stream.close()

    upstream.script(Reply(calls=[Call(name, {"what": "slow"}) for name in ("act", "look")]))
    gateway = await site.start(is_process=True)
    await eventually(lambda: len(site.starts) == 2)
    await kill(gateway)

    site.let_slow_tools_end()
    upstream.script(calling("risky"))
    gateway = await site.start(is_process=True)
    (approval,) = await waiting(gateway)
    await kill(gateway)

    upstream.script(Reply("The whole answer."), Reply("Never.", after=asyncio.Event()))
    gateway = await site.start(is_process=True)
    await decide(gateway, approval)
    async with as_key(gateway).responses.stream(response_id=response.id) as stream:
        final = await stream.get_final_response()
    assert final.output_text == "The whole answer."
    assert sorted(site.starts) == ["act slow", "look slow", "look slow", "risky it"]
    assert "is unknown" in results(upstream.last)[0]
    assert await charges(gateway) == ({0.06}, 1)
    events = await events_of(gateway, response)
    assert events[: len(seen)] == [event.to_dict() for event in seen]
    done = [event for event in events if event["type"] == "response.output_item.done"]
    assert [e["item"]["id"] for e in done] == [item.id for item in final.output]

    status, output, errors = await node(
        tmp_path, "background.js", f"{gateway.url}/v1", ANN, final.id
    )
    assert (status, errors) == (0, b"")
    assert json.loads(output) == {
        "numbers": list(range(5, len(events))),
        "streamed": final.output_text,
        "polled": final.output_text,
        "cancelled": "cancelled",
    }


@on_valkey
async def test_sigterm_lets_a_tool_end_and_hands_the_run_over(site, upstream):
    first = await site.start(is_process=True)
    upstream.script(calling("act", "slow"), calling("act", "next"), Reply("Done."))
    client = as_key(first).chat.completions
    request = asyncio.create_task(client.create(model="steady", messages=user("Go")))
    await eventually(lambda: site.starts)
    second = await site.start(is_process=True)
    first.process.terminate()

    async def is_draining():
        return (await first.http.get("/readyz")).status_code == 503

    await eventually(is_draining)
    site.let_slow_tools_end()
    assert await first.exited() == 0
    (refusal,) = await asyncio.gather(request, return_exceptions=True)
    assert refusal.status_code == 503
    again = {"model": "steady", "messages": user("Go")}
    retry = {"x-stainless-retry-count": "1"}
    answer = await as_key(second).chat.completions.create(**again, extra_headers=retry)
    assert answer.choices[0].message.content == "Done."
    assert results(upstream.last) == ["act did slow", "act did next"]
    assert await charges(second) == ({0.06}, 1)


@on_valkey
async def test_a_paused_replica_is_succeeded_and_then_starts_no_tool(site, upstream):
    site.ann["max_concurrent"] = 1
    first, late = await site.start(is_process=True), asyncio.Event()
    stale = Reply(calls=[Call("act", {"what": "stale"})], after=late)
    upstream.script(stale, calling("act", "fresh"), Reply("Done."))
    response = await submit(first)
    await eventually(lambda: upstream.requests)
    second = await site.start(is_process=True)
    first.process.send_signal(signal.SIGSTOP)
    paused = time.monotonic()
    late.set()
    assert (await ended(second, response, timeout=30)).output_text == "Done."
    assert time.monotonic() - paused < 20
    events = await events_of(second, response)
    first.process.send_signal(signal.SIGCONT)

    async def is_idle():
        with suppress(httpx.TransportError):
            return not (await first.http.get("/runtime")).json()["runs_in_flight"]

    await eventually(is_idle)
    first.process.terminate()
    await first.exited()
    assert site.starts == ["act fresh"]
    assert await events_of(second, response) == events
    assert (await record_of(second, response))["outcome"] == "success"
