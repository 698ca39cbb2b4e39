"""Deeply nested JSON. Each library gives up at a depth of its own, so many depths are tried."""

import json
import os

import pytest
from aiohttp import web

from tests.support.gateway import user
from tests.support.process import serving
from tests.support.upstream import Raw, Reply
from tests.support.wires import WIRES, config_for

SOME_DEPTHS = [1, 40, 130, 260, 400, 600, *range(930, 1000, 8), 3000, 100_000]
DEPTHS = range(1, 3001) if os.environ.get("AGENTPIER_EVERY_DEPTH") else SOME_DEPTHS
DEEP, DEEP_TEXT = "<deep>", "<deep text>"


def bodies():
    """For each dialect, a body for each place that takes JSON of the caller's own shape."""
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": DEEP_TEXT}}
    result = {"role": "tool", "tool_call_id": "c", "content": DEEP_TEXT}
    for fields in [
        {"novel": DEEP},
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": DEEP}}]},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": DEEP}}},
        {"messages": [*user("Hi"), {"role": "assistant", "tool_calls": [call]}, result]},
    ]:
        yield "/v1/chat/completions", {"messages": user("Hi"), **fields}
    for fields in [
        {"novel": DEEP, "metadata": {"a": "b"}},
        {"tools": [{"type": "function", "name": "f", "parameters": DEEP}]},
        {"text": {"format": {"type": "json_schema", "name": "s", "schema": DEEP}}},
    ]:
        yield "/v1/responses", {"input": "Hi", **fields}
    use = {"type": "tool_use", "id": "c", "name": "f", "input": DEEP}
    for fields in [
        {"novel": DEEP},
        {"tools": [{"name": "f", "input_schema": DEEP}]},
        {"messages": [*user("Hi"), {"role": "assistant", "content": [use]}, *user("Go on.")]},
    ]:
        yield "/v1/messages", {"messages": user("Hi"), "max_tokens": 50, **fields}
    yield "/v1/messages/count_tokens", {"messages": user("Hi"), **fields}


def schema(depth):
    opening = '{"type":"object","properties":{"a":' * (depth // 2) + '{"items":' * (depth % 2)
    return opening + "{}" + "}" * depth


def shallow(kind):
    """The fake answers without reading the request, which its own parser could not."""

    class Shallow(kind):
        async def answer(self, request):
            sent = await request.read()
            body, reply = {"model": "m"}, Reply("Fine.")
            if "alt" in request.query or b'"stream":true' in sent:
                step = Raw(b"".join(self.frames(reply, body)), content_type=self.stream_type)
            else:
                step = Raw(self.whole(reply, body))
            return await self._play(step, request, body)

        async def count_tokens(self, request):
            return web.json_response({"input_tokens": len(await request.read())})

    return Shallow()


@pytest.mark.timeout(0 if len(DEPTHS) > len(SOME_DEPTHS) else 400)
@pytest.mark.parametrize("wire", WIRES)
async def test_any_depth_is_served_or_refused_as_the_callers_mistake(tmp_path, wire):
    async with shallow(WIRES[wire][0]) as fake:
        config = config_for(wire, fake) | {"history": {"content": True}}
        async with serving(tmp_path, config) as gateway:
            wrong, statuses = [], set()
            for number, (path, body) in enumerate(bodies()):
                for turn, depth in enumerate(DEPTHS):
                    text = json.dumps({"model": "it", "stream": turn % 2 == 1, **body})
                    text = text.replace(f'"{DEEP}"', schema(depth))
                    text = text.replace(f'"{DEEP_TEXT}"', json.dumps(schema(depth)))
                    response = await gateway.http.post(path, content=text)
                    statuses.add(response.status_code)
                    if response.status_code not in (200, 400):
                        wrong.append((number, depth, response.text))
            assert not wrong
            assert statuses == {200, 400}
            assert (await gateway.http.get("/runs")).status_code == 200
            assert "Traceback" not in gateway.log
