"""The cases of the Open Responses compliance suite, on an upstream of each wire."""

import pytest

from tests.support.gateway import user
from tests.support.open_responses import conforming, conforming_event
from tests.support.responses_client import events_in, socket_to
from tests.support.upstream import Call, Reply
from tests.support.wires import WIRES, config_for

PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUg=="
WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {}},
}
PROMPTS = {
    "basic": user("Hi"),
    "system prompt": [{"role": "system", "content": "Be a pirate."}, *user("Hi")],
    "image": user(
        [{"type": "input_text", "text": "?"}, {"type": "input_image", "image_url": PIXEL}]
    ),
    "several turns": [*user("I am Al."), {"role": "assistant", "content": "Hi."}, *user("Who?")],
    "phases": [
        *user("Hi"),
        {"role": "assistant", "phase": "commentary", "content": "Let me see."},
        {"role": "assistant", "phase": "final_answer", "content": "Hello."},
        *user("Again"),
    ],
}


@pytest.fixture(params=WIRES)
async def wired(request, start):
    async with WIRES[request.param][0]() as fake:
        fake.default = Reply("The word is cobalt.")
        config = config_for(request.param, fake)
        yield await start(config), fake


async def turn(socket, **fields):
    await socket.send(**fields)
    return [conforming_event(event) for event in await socket.events()][-1]


def is_not_found(event):
    return (event["status"], event["error"]["code"]) == (400, "previous_response_not_found")


async def test_plain_and_streamed_answers(wired):
    gw, fake = wired
    for name, items in PROMPTS.items():
        if name == "image" and "Ollama" in type(fake).__name__:
            continue  # The fake's model has no eyes.
        body = {"model": "it", "input": [{"type": "message"} | item for item in items]}
        response = (await gw.http.post("/v1/responses", json=body)).json()
        assert conforming(response, "ResponseResource")["status"] == "completed", name
        assert response["output"][0]["content"][0]["text"] == "The word is cobalt."
    fake.script(*[Reply("Wait.", calls=[Call("weather", {"city": "Oslo"})])] * 2)
    body = {"model": "it", "input": "Hi", "tools": [WEATHER]}
    response = conforming(
        (await gw.http.post("/v1/responses", json=body)).json(), "ResponseResource"
    )
    events = events_in(await gw.http.post("/v1/responses", json=body | {"stream": True}))
    streamed = [conforming_event(event) for event in events][-1]["response"]
    assert response["output"][-1]["name"] == streamed["output"][-1]["name"] == "weather"


async def test_the_websocket(wired):
    gw, fake = wired
    async with socket_to(gw) as socket:
        assert (await turn(socket))["type"] == "response.completed"
        first = (await turn(socket, input="Remember teal."))["response"]["id"]
        second = (await turn(socket, input="Which?", previous_response_id=first))["response"]["id"]
        assert "Remember teal." in str(fake.last) and "cobalt" in str(fake.last)
        assert (await gw.http.get(f"/v1/responses/{second}")).status_code == 404
        assert is_not_found(await turn(socket, previous_response_id="resp_unknown"))

        stray = [{"type": "function_call_output", "call_id": "call_missing", "output": "?"}]
        assert (await turn(socket, input=stray, previous_response_id=second))["status"] == 400
        assert is_not_found(await turn(socket, previous_response_id=second))
        last = (await turn(socket))["response"]["id"]
    async with socket_to(gw) as socket:
        assert is_not_found(await turn(socket, previous_response_id=last))
        assert (await turn(socket))["type"] == "response.completed"


async def test_compaction(wired):
    gw, fake = wired
    body = {"input": PROMPTS["several turns"], "prompt_cache_key": "k"}
    refused = await gw.http.post("/v1/responses/compact", json=body)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "model")
    compacted = (await gw.http.post("/v1/responses/compact", json=body | {"model": "it"})).json()
    output = conforming(compacted, "CompactResource")["output"]
    assert [item["type"] for item in output] == ["message", "message", "compaction"]
    assert "cobalt" not in str(output) and compacted["usage"]["total_tokens"] == 15
    async with socket_to(gw) as socket:
        assert (await turn(socket, input=output + user("Go on.")))["type"] == "response.completed"
    assert "The word is cobalt." in str(fake.last) and "Hi." not in str(fake.last)
