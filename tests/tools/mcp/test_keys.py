"""Two keys and one MCP server, through the OpenAI SDK."""

import asyncio
import json

import pytest

from agentpier.tools.mcp import toolset
from tests.support.gateway import eventually, openai_env, user
from tests.support.mcp_client import process_state
from tests.support.mcp_notes import notes_server, started
from tests.support.upstream import Call, Reply

KEYS = {"ann": {"key": "secret-ann"}, "bob": {"key": "secret-bob"}}


def config(server, keys=KEYS, **profile):
    helper = {"model": "gpt-4o", "tools": ["kit.note"], **profile}
    return {"mcp_servers": {"kit": server}, "profiles": {"helper": helper}, "keys": keys}


def note_the_prompt(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return Reply(last["content"])
    return Reply(calls=[Call("note", {"text": last["content"]})])


@pytest.fixture
def serve(start, upstream):
    upstream.default = note_the_prompt
    return lambda settings: start(settings, openai_env(upstream) | {"AP_API_KEY": "secret-admin"})


async def note(gateway, key, text, **fields):
    client = gateway.openai.with_options(api_key=f"secret-{key}")
    answer = await client.chat.completions.create(model="helper", messages=user(text), **fields)
    return answer.choices[0].message.content


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_each_key_reads_only_its_own_notes(serve, server, transport):
    entry = server.stdio() if transport == "stdio" else await server.http("--legacy")
    gateway = await serve(config(entry))
    await asyncio.gather(*(note(gateway, key, f"{key}{n}") for n in range(3) for key in KEYS))
    for key in KEYS:
        notes = await note(gateway, key, "last")
        assert sorted(notes.split()) == [f"{key}0", f"{key}1", f"{key}2", "last"]
    [status] = (await gateway.http.get("/runtime")).json()["mcp_servers"]
    assert (status["status"], status["instances"]) == ("ready", 2)


async def test_a_header_can_name_the_key(serve, server):
    gateway = await serve(config(await server.http("--legacy", headers={"Tenant": "${caller}"})))
    assert [await note(gateway, key, "{tenant}") for key in KEYS] == [*KEYS]


async def test_a_request_names_its_user_and_conversation(serve, tmp_path):
    gateway = await serve(config(notes_server(tmp_path, scope="conversation")))

    def say(text, name, conversation):
        headers = {"x-agentpier-conversation-id": conversation}
        return note(gateway, "ann", text, user=name, extra_headers=headers)

    assert await say("one", "u1", "c1") == "one"
    assert await say("two", "u1", "c2") == "two"
    assert await say("three", "u2", "c1") == "three"
    assert await say("four", "u1", "c1") == "one four"


async def test_a_key_made_anew_under_an_old_name_starts_afresh(serve, tmp_path):
    gateway = await serve(config(notes_server(tmp_path)))
    for key in KEYS:
        await note(gateway, key, "old")
    gateway.write_config(config(notes_server(tmp_path), KEYS | {"ann": {"key": "secret-new"}}))
    await gateway.engine.rebuild()
    assert await note(gateway, "new", "fresh") == "fresh"
    assert await note(gateway, "bob", "kept") == "old kept"
    assert process_state(started(tmp_path)[0]) == ""


async def test_an_instance_outlasts_a_wait_for_approval(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(toolset, "SWEEP_SECONDS", 0.01)
    gateway = await serve(config(notes_server(tmp_path, idle_timeout=0.05), approve=["kit"]))
    waiting = asyncio.create_task(note(gateway, "ann", "late"))
    await eventually(lambda: gateway.events_of("agent.input.request"))
    await asyncio.sleep(0.3)
    assert process_state(started(tmp_path)[-1])
    waiting.cancel()
    await eventually(lambda: not process_state(started(tmp_path)[-1]))


async def test_a_server_without_keys_runs_one_process(start, upstream, tmp_path):
    upstream.default = note_the_prompt
    gateway = await start(config(notes_server(tmp_path, "${caller}"), {}), openai_env(upstream))
    assert "kit.note" in json.dumps((await gateway.http.get("/runtime")).json()["profiles"])
    await note(gateway, "anyone", "one")
    await gateway.engine.rebuild()
    assert await note(gateway, "anyone", "two") == "one two"
    assert len(started(tmp_path)) == 1
