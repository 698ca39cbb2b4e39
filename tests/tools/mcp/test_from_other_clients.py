"""What servers in JavaScript send, and what entries from other clients ask for."""

import shlex

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.mcp_client import call
from tests.support.upstream import split_randomly

CUT = rb"\ud83d\ude00 \ud83d"
MENDED = "😀 \ufffd" * 50


async def test_half_a_character_from_a_process_is_replaced(server, connect):
    entry = server.stdio()
    program = shlex.join([entry["command"], *entry["args"]])
    cutting = rf"{program} | sed -u 's/CUT/\\ud83d\\ude00 \\ud83d/g'"
    toolset = connect({"command": "sh", "args": ["-c", cutting]})
    assert await call(toolset, "echo", text="CUT" * 50) == MENDED


@pytest.mark.parametrize("flags", [[], ["--legacy"]])
async def test_half_a_character_over_http_is_replaced(server, connect, flags):
    url = (await server.http(*flags))["url"]

    async def cut(request):
        # It passes on only answers that end.
        if request.method != "POST" or b"subscriptions/listen" in await request.read():
            return web.Response(status=405)
        answer = await client.post(url, content=await request.read(), headers=request.headers)
        kept = {k: v for k, v in answer.headers.items() if k.startswith(("mcp-", "content-type"))}
        response = web.StreamResponse(status=answer.status_code, headers=kept)
        await response.prepare(request)
        for piece in split_randomly(answer.content.replace(b"CUT", CUT), 1):
            await response.write(piece)
        return response

    async with httpx.AsyncClient(timeout=60) as client, RawTestServer(cut) as proxy:
        toolset = connect({"url": str(proxy.make_url("/mcp"))})
        assert await call(toolset, "echo", text="CUT" * 50) == MENDED


async def test_a_disabled_tool_is_left_out(server, connect):
    names = [tool.name for tool in await connect(server.stdio(disabledTools=["note"])).list_tools()]
    assert "echo" in names and "note" not in names
