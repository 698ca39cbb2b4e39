import asyncio
import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentpier.api import responses_socket
from tests.support.gateway import eventually, running, user
from tests.support.responses_client import socket_to
from tests.support.upstream import Call, Failure, Reply
from tests.support.wires import config_for

ADMIN = {"AP_API_KEY": "admin-key-0123456789"}
TOOL = {"type": "function", "name": "look", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture
def config(upstream):
    upstream.default = Reply("Fine.")
    keys = {"team": {"key": "team-key", "rpm": 2}, "free": {"key": "free-key"}}
    return config_for("openai", upstream) | {"keys": keys}


@pytest.fixture
async def gw(start, config):
    return await start(config, ADMIN)


async def closing_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        await socket.events()
    return closed.value.rcvd.code


async def test_the_official_sdk_takes_a_tool_turn(gw, upstream):
    upstream.script(Reply(calls=[Call("look")]), Reply("Seen."))

    async def answer(**fields):
        await connection.response.create(model="it", tools=[TOOL], store=False, **fields)
        async for event in connection:
            if event.type in ("response.completed", "error"):
                break
        return event.response

    async with gw.openai.responses.connect() as connection:
        first = await answer(input="Look.")
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "7"}
        second = await answer(input=[result], previous_response_id=first.id)
    assert second.output_text == "Seen."
    assert [m["role"] for m in upstream.last["messages"]] == ["user", "assistant", "tool"]
    assert len(gw.events_of("agent.conversation.end")) == 2


@pytest.mark.parametrize(
    ("options", "status"), [({"key": "wrong"}, 401), ({"origin": "https://other.test"}, 403)]
)
async def test_the_handshake_meets_the_checks_of_any_request(gw, options, status):
    with pytest.raises(InvalidStatus) as refused:
        async with socket_to(gw, **options):
            pass
    assert refused.value.response.status_code == status
    assert json.loads(refused.value.response.body)["error"]["message"]


async def test_each_message_counts_against_the_key_until_it_is_revoked(gw, config):
    async with socket_to(gw, "team-key") as socket:
        answers = [await socket.ask(stream_id="a") for _ in range(3)]
        assert [(a.get("status"), a["stream_id"]) for a in answers] == [(None, "a")] * 2 + [
            (429, "a")
        ]
        assert answers[2]["headers"]["retry-after"]
        del config["keys"]["team"]
        gw.write_config(config)
        await gw.engine.rebuild()
        assert (await socket.events())[0]["status"] == 401
        assert await closing_code(socket) == 1008


async def test_a_bad_message_or_a_failure_leaves_the_socket_open(gw, upstream):
    upstream.script(Failure(400, "No."), Reply("One two three", cut_after=2))
    async with socket_to(gw) as socket:
        for text in ("{", "[]", '{"type": "response.steer"}', "[" * 100_000):
            await socket.connection.send(text)
            assert (await socket.events())[0]["status"] == 400
        assert (await socket.ask(background=True))["error"]["param"] == "background"
        assert (await socket.ask())["status"] == 400
        assert (await socket.ask())["type"] == "response.failed"
        await socket.send(tools=[{"type": "teleport"}])
        first, *_, last = await socket.events()
    assert "tools.teleport" in first["headers"]["x-agentpier-dropped-params"]
    assert last["type"] == "response.completed"


async def test_a_warm_up_calls_no_model_and_can_be_continued(gw, upstream):
    async with socket_to(gw) as socket:
        assert (await socket.ask(generate=False, input=[]))["type"] == "response.completed"
        ready = (await socket.ask(generate=False, input="One"))["response"]
        assert (ready["output"], upstream.requests) == ([], [])
        stored = await socket.ask(input="Two", previous_response_id=ready["id"], store=True)
    listed = await gw.openai.responses.input_items.list(stored["response"]["id"], order="asc")
    assert [item.content[0].text for item in listed.data] == ["One", "Two"]


async def test_messages_wait_their_turn_and_lanes_keep_their_own_past(gw, upstream):
    async with socket_to(gw) as socket:
        for lane in range(20):
            await socket.send(stream_id=str(lane), input=f"Lane {lane}")
        ends = [(await socket.events())[-1] for _ in range(20)]
        assert [end["stream_id"] for end in ends] == [str(lane) for lane in range(20)]
        await socket.ask(previous_response_id=ends[3]["response"]["id"])
    assert upstream.last["messages"][0]["content"] == "Lane 3"


async def test_leaving_ends_the_run(gw, upstream):
    upstream.script(Reply("word " * 5000, pace=0.02))
    async with socket_to(gw) as socket:
        await socket.send()
        await socket.connection.recv()
    await asyncio.wait_for(upstream.abandoned.wait(), 20)


@pytest.mark.parametrize(
    ("env", "status", "code"),
    [({"AP_MAX_BODY_MB": "1"}, 413, 1009), ({"AP_MAX_IN_FLIGHT_MB": "2"}, 429, 1013)],
)
async def test_a_message_is_refused_while_it_arrives(start, config, env, status, code):
    gw = await start(config, ADMIN | env)
    async with socket_to(gw), socket_to(gw, close_timeout=0.1) as socket:
        await socket.send(input="x" * 2_000_000)
        assert (await socket.events())[0]["status"] == status
        assert await closing_code(socket) == code


async def test_an_open_socket_follows_a_raised_limit(gw):
    async def set_limit(megabytes):
        (gw.directory / ".env").write_text(f"AP_MAX_BODY_MB={megabytes}\n")
        await gw.engine.rebuild()

    await set_limit(0.1)
    async with socket_to(gw) as socket:
        await set_limit(1)
        assert (await socket.ask(input="x" * 500_000))["type"] == "response.completed"


async def test_a_client_that_reads_nothing_is_dropped(start, config, upstream):
    gw = await start(config, ADMIN | {"AP_BODY_TIMEOUT": "0.2"})
    upstream.script(Reply(("x" * 100_000 + " ") * 200))
    async with socket_to(gw, max_queue=1, close_timeout=0.1) as socket:
        await socket.send()
        (ended,) = await eventually(lambda: gw.events_of("agent.conversation.end"))
    assert ended["outcome"] == "cancelled"


async def test_a_connection_has_a_lifetime(gw, monkeypatch):
    monkeypatch.setattr(responses_socket, "LIFETIME_SECONDS", 0.05)
    async with socket_to(gw) as socket:
        assert (await socket.events())[0]["error"]["code"] == "websocket_connection_limit_reached"


async def test_a_shutdown_lets_the_response_finish(tmp_path, config, upstream):
    upstream.script(Reply("a b c d e", pace=0.05))
    has_begun = asyncio.Event()

    async def client(gw):
        async with socket_to(gw) as socket:
            await socket.send(input=user("Hi"))
            await socket.connection.recv()
            has_begun.set()
            return (await socket.events())[-1]["type"], await closing_code(socket)

    async with running(tmp_path, config, ADMIN | {"AP_DRAIN_SECONDS": "60"}) as gw:
        task = asyncio.create_task(client(gw))
        await has_begun.wait()
    assert await task == ("response.completed", 1012)
