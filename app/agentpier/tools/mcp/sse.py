"""A server on the older transport: one stream of events down, and a POST for each message up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.mcp.endpoint import (
    EVENTS,
    JSON,
    HttpEndpoint,
    HttpFailure,
    NotSent,
    Refused,
    TooLarge,
    has_type,
    on_same_origin,
)
from agentpier.tools.mcp.events import ASKING_FOR_EVENTS, EventStream
from agentpier.tools.mcp.failures import describe
from agentpier.tools.mcp.messages import (
    Inbox,
    MessageSender,
    encode,
    is_awaited,
    is_cancellation,
    parse,
)
from agentpier.tools.mcp.oauth.access import ServerAccess
from agentpier.tools.mcp.transport import TOO_LARGE, OnLost

_ENDPOINT_SECONDS = 5.0


class SseTransport:
    broken = False
    output = ""
    may_be_other_kind = False

    def __init__(
        self, config: McpServerConfig, access: ServerAccess | None, on_lost: OnLost
    ) -> None:
        self._config = config
        self._access = access
        self._on_lost = on_lost

    def never_arrived(self, error: Exception) -> bool:
        return False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self._endpoint = HttpEndpoint(
            self._config, await self._access.auth() if self._access else None
        )
        async with Inbox() as inbox:
            try:
                events = await self._open_stream()
                self._post_to = await self._address_in(events)
                self._endpoint.in_background(self._pass_on(events, inbox))
                yield inbox, MessageSender(self._send)
            finally:
                with anyio.CancelScope(shield=True):
                    await self._endpoint.aclose()

    async def _open_stream(self) -> EventStream:
        response = await self._endpoint.send("GET", ASKING_FOR_EVENTS)
        self.may_be_other_kind = response.status not in (401, 403)
        if response.status >= 300:
            raise Refused(response.status)
        if not has_type(response, EVENTS):
            raise HttpFailure("it did not answer with a stream of events")
        events = EventStream(self._endpoint)
        events.begin(response)
        return events

    async def _address_in(self, events: EventStream) -> str:
        # The newer transport may open a stream too, but never says where to post.
        with anyio.move_on_after(_ENDPOINT_SECONDS):
            if address := await events.next(b"endpoint"):
                if url := on_same_origin(self._endpoint.url, address.decode(errors="replace")):
                    return url
                raise HttpFailure("its endpoint for messages is on another server")
        raise HttpFailure("it named no endpoint for messages")

    async def _pass_on(self, events: EventStream, inbox: Inbox) -> None:
        with suppress(HttpFailure):
            try:
                while data := await events.next():
                    if message := parse(data):
                        await inbox.put(message)
            except TooLarge:
                self._lose(TOO_LARGE)
        self._lose("it closed its stream")
        await inbox.aclose()

    async def _send(self, item: SessionMessage) -> None:
        if is_cancellation(item.message):
            self._endpoint.in_background(self._post(item.message))
        else:
            await self._post(item.message)

    async def _post(self, message: types.JSONRPCMessage) -> None:
        is_call = isinstance(message, types.JSONRPCRequest)
        try:
            headers = {"content-type": JSON}
            response = await self._endpoint.send("POST", headers, encode(message), self._post_to)
            self._endpoint.release_at_end(response)
            if response.status >= 300:
                raise Refused(response.status)
            self.may_be_other_kind = False
        except HttpFailure as failure:
            # A call fails by itself, and the check that follows it finds a server that is down.
            if _is_gone(failure) or not (is_call or is_cancellation(message)):
                self._lose(str(failure))
            if is_call:
                raise ConnectionClosedError(types.CONNECTION_CLOSED, str(failure)) from failure
        except OAuthError as error:
            if is_call:
                raise
            if is_awaited(message):
                self._lose(describe(error))

    def _lose(self, cause: str) -> None:
        self.broken = True
        self._on_lost(cause)


def _is_gone(failure: HttpFailure) -> bool:
    """Whether the server or the session is."""
    return isinstance(failure, NotSent) or (isinstance(failure, Refused) and failure.status == 404)
