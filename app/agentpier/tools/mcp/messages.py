"""The two streams of messages between a transport and the SDK's client."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from agentpier.formats.broken_text import mend
from agentpier.tools.mcp.listing import mend_listing
from agentpier.tools.mcp.transport import Pace

Answer = types.JSONRPCResponse | types.JSONRPCError

MALFORMED = types.ErrorData(code=types.PARSE_ERROR, message="malformed answer")

_SERVER_REQUEST_SECONDS = 0.05
"""What a server's own request costs it. The SDK keeps a task for each until it is answered."""


class Inbox(ObjectReceiveStream[SessionMessage]):
    """What the server sends, slowed down if it is a flood of requests."""

    last_context: Context | None = None
    """The SDK handles a server's request in this."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[SessionMessage, Context | None] | None] = asyncio.Queue()
        self._server_requests = Pace()
        self._is_closed = False

    async def put(self, message: types.JSONRPCMessage, context: Context | None = None) -> None:
        """`context` is that of the call that led to the message, if that is known."""
        if isinstance(message, types.JSONRPCRequest):
            await self._server_requests.spend(_SERVER_REQUEST_SECONDS)
        elif isinstance(message, types.JSONRPCResponse):
            mend_listing(message.result)
        # Reading goes on after the client has left: a child stuck on a full pipe cannot exit.
        if not self._is_closed:
            self._queue.put_nowait((SessionMessage(message), context))
        if self._queue.qsize() > 1 or not isinstance(message, Answer):
            await asyncio.sleep(0)  # The client takes it now, so none pile up or are overtaken.

    async def receive(self) -> SessionMessage:
        if (item := await self._queue.get()) is None:
            raise anyio.EndOfStream
        message, self.last_context = item
        return message

    async def aclose(self) -> None:
        """Once the client has read what is here, the calls that still wait fail."""
        self._is_closed = True
        self._queue.put_nowait(None)


class MessageSender(ObjectSendStream[SessionMessage]):
    """Sends from the caller's own task, so a call costs no other, and gets its own failure."""

    def __init__(self, send: Callable[[SessionMessage], Awaitable[None]]) -> None:
        self._send = send

    async def send(self, item: SessionMessage) -> None:
        await self._send(item)

    async def aclose(self) -> None:
        """The transport closes what it has opened."""


def encode(message: types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode()


def parse(data: bytes) -> types.JSONRPCMessage | None:
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    text = mend(data).decode("utf-8-sig", errors="replace")
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    # A malformed answer fails its call now, rather than leaving it to time out.
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"id": int(request_id), **rest} if "method" not in rest:
                return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=MALFORMED)
    return None


def is_cancellation(message: types.JSONRPCMessage) -> bool:
    return getattr(message, "method", None) == "notifications/cancelled"


def is_awaited(message: types.JSONRPCMessage) -> bool:
    """Whether a call may hang without it. Only the answer to a ping is empty."""
    if isinstance(message, types.JSONRPCResponse):
        return bool(message.result)
    return isinstance(message, types.JSONRPCError)
