"""Forms, read by aiohttp's parser."""

import asyncio
import json
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentpier.core.errors import UpstreamError
from agentpier.providers.http.body import Form, Upload
from agentpier.providers.spec import Endpoint
from tests.support.gateway import eventually
from tests.support.raw_server import answer

SOUND = random.Random(1).randbytes(300_000) + b"\r\n--\r\n"


async def pieces(*pieces):
    for piece in pieces:
        yield piece


@pytest.mark.filterwarnings("ignore:unread_data")  # aiohttp's parser warns of its own calls.
@pytest.mark.parametrize("size", [len(SOUND), None])
async def test_a_form_arrives_as_it_was_given(server, size):
    async def read(request):
        assert (request.content_length is None) == (size is None)
        parts = [
            [part.name, part.filename, part.headers.get("content-type"), (await part.read()).hex()]
            async for part in await request.multipart()
        ]
        return web.json_response(parts)

    content = pieces(SOUND[:5], b"", SOUND[5:])
    upload = Upload('é"\r\nx: y.wav', "audio/wav\r\n", content, size)
    form = Form([("each[]", "é\r\n"), ("file", upload), ("each[]", "")])
    async with RawTestServer(read) as parser:
        server.endpoint = Endpoint(base_url=str(parser.make_url("")))
        assert json.loads(await server.fetch(form)) == [
            ["each[]", None, None, "é\r\n".encode().hex()],
            ["file", "é%22%0D%0Ax: y.wav", "audio/wav", SOUND.hex()],
            ["each[]", None, None, ""],
        ]


async def test_an_upload_waits_for_the_server_and_stops_at_its_refusal(either):
    taken = 0

    async def endless():
        nonlocal taken
        while True:
            taken += 1
            yield bytes(1 << 18)

    either.reply, either.reads_bodies = b"", False
    asking = asyncio.create_task(either.fetch(Form([("file", Upload("a", "b/c", endless()))])))
    await eventually(lambda: either.heads)
    for _ in range(500):
        await asyncio.sleep(0)
    assert taken < 100
    either.connections[0].write(answer(b"no", status=b"413 Too Large"))
    with pytest.raises(UpstreamError) as refusal:
        await asking
    assert refusal.value.status == 413


@pytest.mark.parametrize("size", [1, 3])
async def test_an_upload_of_another_size_than_it_names_is_never_finished(server, size):
    with pytest.raises(ValueError, match="bytes that it names"):
        await server.fetch(Form([("file", Upload("a", "b/c", pieces(b"hi"), size))]))
    await eventually(lambda: server.connections and not server.open_connections)
