"""What a run finds after a long wait, or after a stop at a bad moment."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from agentpier.runs.detached import joining
from agentpier.runs.detached.journal import RunJournal
from tests.support.detached import (
    ANN,
    as_key,
    calling,
    decide,
    events_of,
    on_sqlite,
    submit,
    waiting,
)
from tests.support.gateway import eventually, user
from tests.support.upstream import Reply


class Note(BaseModel):
    words: str


@on_sqlite
async def test_the_stream_helper_is_not_given_half_of_a_json_text(site, upstream):
    upstream.script(
        Reply('{"words": "half of this is lost for good, and is no JSON"}', hold_after=5)
    )
    shape = {"type": "json_schema", "name": "Note", "schema": Note.model_json_schema()}
    async with site.gateway() as gateway:
        stream = await submit(gateway, model="gpt-4o", stream=True, text={"format": shape})
        response = (await anext(stream)).response
        while (await anext(stream)).type != "response.output_text.delta":
            pass
        await stream.close()
    upstream.script(Reply('{"words": "whole"}'))
    gateway = await site.start()
    async with as_key(gateway).responses.stream(response_id=response.id, text_format=Note) as again:
        assert (await again.get_final_response()).output_parsed == Note(words="whole")
    kinds = [event["type"] for event in await events_of(gateway, response)]
    assert [kinds.count(f"response.output_item.{step}") for step in ("added", "done")] == [2, 2]


def ask(gateway, headers):
    body = {"model": "steady", "messages": user("Go")}
    headers = {"authorization": f"Bearer {ANN}", **headers}
    return asyncio.create_task(
        gateway.http.post("/v1/chat/completions", json=body, headers=headers)
    )


@pytest.mark.parametrize("headers", [{"idempotency-key": "a"}, {"x-stainless-retry-count": "1"}])
@on_sqlite
async def test_a_resend_joins_a_run_that_has_waited_long(site, upstream, monkeypatch, headers):
    for name in ("MARK_SECONDS", "KEYED_MARK_SECONDS"):
        monkeypatch.setattr(joining, name, 30)
    put_aside, waits = RunJournal.put_aside, []
    monkeypatch.setattr(RunJournal, "put_aside", lambda self: waits.append(put_aside(self)))
    gateway = await site.start()
    upstream.script(calling("risky"))
    upstream.default = Reply("Done.")
    first = ask(gateway, headers)
    (approval,) = await waiting(gateway)
    first.cancel()
    await eventually(lambda: waits)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 31)
    second = ask(gateway, headers)
    await decide(gateway, approval)
    assert (await second).headers["x-agentpier-run-id"] == approval["run_id"]


@on_sqlite
async def test_marks_are_prolonged_by_long_work_only(site, upstream, monkeypatch):
    gateway = await site.start()
    put, lifetimes = gateway.engine.state.values.put_durably, []

    async def put_durably(key, value, ttl, owner):
        if key.startswith("started:"):
            lifetimes.append(ttl)
        await put(key, value, ttl, owner)

    monkeypatch.setattr(gateway.engine.state.values, "put_durably", put_durably)
    upstream.script(*[calling("act"), Reply("Done.")] * 2)
    await ask(gateway, {"idempotency-key": "short"})
    assert lifetimes == []
    monkeypatch.setattr(joining, "_SLACK_SECONDS", 0)
    await ask(gateway, {"idempotency-key": "long"})
    assert lifetimes == [24 * 3600] * 2  # Before the tool, and at the end.


async def test_a_start_ends_the_waiting_runs_of_a_revoked_key(site, upstream):
    upstream.default = calling("risky")
    async with site.gateway() as gateway:
        key = (await gateway.http.post("/keys", json={"name": "eve"})).json()["key"]
        await submit(gateway, key)
        await submit(gateway)
        await waiting(gateway, 2)
        gateway.engine.keys.on_end.clear()  # The process stops before it has seen to them.
        (await gateway.http.delete("/keys/eve")).raise_for_status()
    gateway = await site.start()
    assert [approval["key"] for approval in await waiting(gateway)] == ["ann"]
