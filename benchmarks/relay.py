"""The least that a FastAPI gateway can do: decode and encode again. It is a floor, not a peer."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from msgspec.json import decode, encode


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    async with aiohttp.ClientSession(
        app.state.upstream,
        connector=aiohttp.TCPConnector(limit=0),
        headers={"content-type": "application/json"},
    ) as session:
        yield {"session": session}


app = FastAPI(lifespan=_lifespan)


@app.post("/v1/chat/completions")
async def complete(request: Request) -> Response:
    body = decode(await request.body())
    answer = await request.state.session.post("/v1/chat/completions", data=encode(body))
    if body.get("stream"):
        return StreamingResponse(_frames(answer), media_type="text/event-stream")
    return Response(encode(decode(await answer.read())), media_type="application/json")


async def _frames(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    async with answer:
        async for line in answer.content:
            if line.startswith(b"data: {"):
                yield b"data: %b\n\n" % encode(decode(line.removeprefix(b"data: ")))
    yield b"data: [DONE]\n\n"


if __name__ == "__main__":
    port, app.state.upstream = sys.argv[1:]
    uvicorn.run(app, port=int(port), access_log=False, log_level="warning")
