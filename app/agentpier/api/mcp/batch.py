"""Several messages in one body, which the protocol allowed until 2025-03-26.

Each is served as a request of its own, so each passes the key's limits and the gates by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Raw
from starlette.responses import Response
from starlette.types import Message

from agentpier.api.call import TRY_WRITE, Call
from agentpier.api.viewer import STREAM_HEADERS, Viewer
from agentpier.core.errors import InvalidRequest
from agentpier.formats.framing import sse
from agentpier.formats.mcp import messages

MAX_MESSAGES = 100

Serve = Callable[[Call, Any], Awaitable[None]]


async def acknowledge(call: Call) -> None:
    """The response to a body that holds no request."""
    await Response(status_code=202)(call.scope, call.receive, call.send)


def check_batch(bodies: list[Any], version: str) -> None:
    if version > messages.LAST_WITH_BATCHES:
        raise InvalidRequest(f"In MCP {version} the body is one JSON-RPC message, not a batch.")
    if not 0 < len(bodies) <= MAX_MESSAGES:
        raise InvalidRequest(f"A batch holds from 1 to {MAX_MESSAGES} messages.")
    if any(type(body) is dict and body.get("method") == "initialize" for body in bodies):
        raise InvalidRequest("`initialize` cannot be part of a batch.")


class RequestBatch:
    """The response is one JSON array, unless a call has something to say meanwhile."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._answers: list[bytes] = []
        self._is_stream = False
        self._sending = asyncio.Lock()

    async def answer(self, bodies: list[Any], serve: Serve) -> None:
        call = self._call
        leaving = asyncio.ensure_future(call.receive())
        try:
            async with asyncio.TaskGroup() as group:
                for body in bodies:
                    group.create_task(self._serve(body, serve, leaving))
        finally:
            leaving.cancel()
        if self._is_stream:
            await call.send_large(b"", is_last=True)
        elif self._answers:
            await call.respond(b"[%b]" % b",".join(self._answers))
        else:
            await acknowledge(call)

    async def _serve(self, body: Any, serve: Serve, leaving: asyncio.Future[Message]) -> None:
        answer, is_stream = bytearray(), False

        async def send(message: Message) -> None:
            nonlocal is_stream
            if message["type"] == "http.response.start":
                is_stream = (b"content-type", Viewer.stream_type) in message["headers"]
            elif is_stream:
                await self._stream(message["body"])
            else:
                answer.extend(message["body"])

        whole = self._call
        scope = {key: value for key, value in whole.scope.items() if key != TRY_WRITE}
        part = Call(whole.engine, whole.workload, scope, lambda: asyncio.shield(leaving), send)
        part.caller, part.key_digest, part.headers = whole.caller, whole.key_digest, whole.headers
        try:
            await serve(part, body)
        finally:
            whole.held += part.held  # It is given back when the whole request ends.
        is_notice = type(body) is dict and "method" in body and "id" not in body
        if answer and not is_notice:
            self._answers.append(bytes(answer))
            if self._is_stream:
                await self._stream(b"")

    async def _stream(self, frames: bytes) -> None:
        async with self._sending:
            send = self._call.send
            if not self._is_stream:
                self._is_stream = True
                headers = [(b"content-type", Viewer.stream_type), *STREAM_HEADERS]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            answers, self._answers = self._answers, []
            ready = b"".join(sse(Raw(answer), "message") for answer in answers)
            await self._call.send_large(ready + frames, is_last=False)
