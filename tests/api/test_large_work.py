"""Work that grows with an answer or a config leaves the event loop its turns."""

import asyncio
import json
import sys
import threading
from unittest import mock

import pytest

from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.responses.events import StreamedOutput
from agentpier.runtime.runtime import Runtime
from tests.support.gateway import openai_env
from tests.support.upstream import Call, Reply

LONG = "x" * (LARGE_BYTES + 1)
TOOL = {"type": "function", "name": "write", "parameters": {"type": "object"}}


@pytest.fixture
def threads_of(monkeypatch):
    """For each type of event, the thread that wrote it."""
    threads, emit = {}, StreamedOutput.emit

    def watched(self, type, fields):
        threads[type] = threading.current_thread()
        emit(self, type, fields)

    monkeypatch.setattr(StreamedOutput, "emit", watched)
    return threads


@pytest.mark.parametrize(
    ("reply", "is_long"),
    [
        (Reply("Short."), False),
        (Reply(LONG), True),
        (Reply(calls=[Call("write", {"text": LONG})]), True),
        (Reply(calls=[Call("write"), Call("write", {"text": LONG})]), True),
    ],
    ids=["short", "text", "arguments", "arguments that were held back"],
)
async def test_a_long_response_is_ended_in_a_thread(start, upstream, threads_of, reply, is_long):
    gateway = await start(env=openai_env(upstream))
    upstream.script(reply)
    asked = {"model": "gpt-4o", "input": "Hi", "tools": [TOOL], "stream": True}
    events = [event async for event in await gateway.openai.responses.create(**asked)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert response.output_text == reply.text
    arguments = [json.loads(i.arguments) for i in response.output if i.type == "function_call"]
    assert arguments == [call.arguments for call in reply.calls]
    assert (await gateway.openai.responses.retrieve(response.id)).output == response.output
    for type in ("response.output_item.done", "response.completed"):
        assert (threads_of[type] is not threading.current_thread()) == is_long


async def test_a_report_plans_one_profile_in_a_turn_of_the_loop(start, upstream, monkeypatch):
    profiles = {f"team-{n}": {"model": "gpt-4o"} for n in range(50)}
    gateway = await start({"profiles": profiles}, openai_env(upstream))
    turn, turns, plan = 0, {}, Runtime.plan

    async def count_turns():
        nonlocal turn
        while True:
            turn += 1
            await asyncio.sleep(0)

    def watched(self, name):
        turns[name] = turn
        return plan(self, name)

    monkeypatch.setattr(Runtime, "plan", watched)
    counting = asyncio.create_task(count_turns())
    report = (await gateway.http.get("/runtime")).json()
    counting.cancel()
    assert [profile["requested"] for profile in report["profiles"]] == list(profiles)
    assert len({turns[name] for name in profiles}) == len(profiles)


async def test_the_values_of_a_body_that_is_mostly_values_are_not_measured(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.script(Reply("Hello"))
    with mock.patch("agentpier.formats.limits.sys", wraps=sys) as watched:
        response = await gateway.post("gpt-4o", novel=[{"type": "string"}] * 50_000)
    assert response.status_code == 200 and not watched.getsizeof.called
