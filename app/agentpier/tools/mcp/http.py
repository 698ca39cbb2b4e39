"""A server behind streamable HTTP: a POST for each message, whose body holds the answer.

The SDK's own transport puts three tasks and httpx under each call, and does not name a refusal.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import Any

import anyio
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.client.session import DISCOVER_TIMEOUT_SECONDS
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from agentpier.config.mcp_server import McpServerConfig
from agentpier.providers.http.response import Response
from agentpier.tools.mcp.endpoint import (
    EVENTS,
    JSON,
    HttpEndpoint,
    HttpFailure,
    NotSent,
    Refused,
    TooLarge,
    has_type,
)
from agentpier.tools.mcp.events import ASKING_FOR_EVENTS, EventStream
from agentpier.tools.mcp.failures import describe
from agentpier.tools.mcp.messages import (
    MALFORMED,
    Answer,
    Inbox,
    MessageSender,
    encode,
    is_awaited,
    is_cancellation,
    parse,
)
from agentpier.tools.mcp.oauth.access import ServerAccess
from agentpier.tools.mcp.transport import OnLost

_POSTING = {"accept": f"{JSON}, {EVENTS}", "content-type": JSON}

_SESSION, _VERSION = "mcp-session-id", "mcp-protocol-version"
_DISCOVER = "server/discover"
_GOODBYE_SECONDS = 1.5
_ATTEMPTS = 2
"""How often in a row opening a stream may fail."""


class HttpTransport:
    broken = False
    output = ""
    may_be_other_kind = False

    def __init__(
        self, config: McpServerConfig, access: ServerAccess | None, on_lost: OnLost
    ) -> None:
        self._config = config
        self._access = access
        self._on_lost = on_lost
        self._was_accepted = asyncio.Event()

    def never_arrived(self, error: Exception) -> bool:
        return isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, NotSent)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self._endpoint = HttpEndpoint(
            self._config, await self._access.auth() if self._access else None
        )
        async with Inbox() as self._inbox:
            try:
                yield self._inbox, MessageSender(self._send)
            finally:
                with anyio.CancelScope(shield=True):
                    try:
                        await self._end_session()
                    finally:
                        await self._endpoint.aclose()

    @property
    def _has_session(self) -> bool:
        return _SESSION in self._endpoint.headers

    @property
    def _is_modern(self) -> bool:
        return self._endpoint.headers.get(_VERSION) in MODERN_PROTOCOL_VERSIONS

    async def _send(self, item: SessionMessage) -> None:
        message, lasting = item.message, self._endpoint.headers
        own = item.metadata.headers if isinstance(item.metadata, ClientMessageMetadata) else None
        headers, method = _POSTING | (own or {}), getattr(message, "method", None)
        if method == "initialize":  # The version that discovery tried is not the one agreed on.
            lasting.pop(_VERSION, None)
        elif _VERSION in headers:
            lasting[_VERSION] = headers[_VERSION]

        if isinstance(message, types.JSONRPCRequest):
            await self._call(message, headers)
        elif not is_cancellation(message):
            await self._tell(message, headers)
        elif not self._is_modern:  # There, hanging up says it.
            self._endpoint.in_background(self._tell(message, headers))
        if method == "notifications/initialized" and self._has_session:
            self._endpoint.in_background(self._listen())

    async def _tell(self, message: types.JSONRPCMessage, headers: dict[str, str]) -> None:
        """An answer that cannot be delivered ends the session, or its call would hang."""
        cause = await self._post(message, headers)
        if cause and is_awaited(message) and (cause := await self._post(message, headers)):
            self._on_lost(cause)

    async def _post(self, message: types.JSONRPCMessage, headers: dict[str, str]) -> str | None:
        """Returns why it did not get through. Other refusals mean that it is no longer wanted."""
        try:
            response = await self._endpoint.send("POST", headers, encode(message))
        except (HttpFailure, OAuthError) as error:
            return describe(error)
        self._endpoint.release_at_end(response)
        if response.status == 404 and self._has_session:
            return "it no longer knows the session"
        if response.status >= 300 and _may_pass(refusal := Refused(response.status)):
            return str(refusal)
        return None

    async def _call(self, request: types.JSONRPCRequest, headers: dict[str, str]) -> None:
        try:
            if request.method == _DISCOVER:
                answer = await self._discover(request, headers)
            else:
                answer = await self._answer_to(request, headers)
        except HttpFailure as failure:
            raise ConnectionClosedError(types.CONNECTION_CLOSED, str(failure)) from failure
        answer.id = request.id  # An error may have none.
        await self._inbox.put(answer)

    async def _discover(self, request: types.JSONRPCRequest, headers: dict[str, str]) -> Answer:
        """Older servers refuse this in any number of ways; the handshake comes next."""
        with suppress(Refused), anyio.move_on_after(DISCOVER_TIMEOUT_SECONDS):
            return await self._answer_to(request, headers)
        raise MCPError(types.METHOD_NOT_FOUND, "it does not answer discovery")

    async def _answer_to(self, request: types.JSONRPCRequest, headers: dict[str, str]) -> Answer:
        response = await self._endpoint.send("POST", headers, encode(request))
        if response.status < 300:
            self._was_accepted.set()
            if request.method == "initialize" and (session := response.header(_SESSION.encode())):
                self._endpoint.headers[_SESSION] = session
            if response.status != 202 and has_type(response, EVENTS):
                return await self._answer_among_events(response)
        try:
            if response.status >= 300:
                return await self._error_in(response, request)
            if not has_type(response, JSON):
                kind = f"HTTP {response.status}, content type `{response.header(b'content-type')}`"
                raise MCPError(types.INVALID_REQUEST, f"it sent no answer ({kind})")
            if not isinstance(answer := parse(await self._endpoint.read_all(response)), Answer):
                raise MCPError.from_error_data(MALFORMED)
            return answer
        finally:
            response.release()

    async def _error_in(self, response: Response, request: types.JSONRPCRequest) -> Answer:
        status, is_discovery = response.status, request.method == _DISCOVER
        if not is_discovery:
            self.may_be_other_kind = status in (400, 404, 405) and not self._has_session
        # The specification has 404 for a forgotten session; the reference Node server, 400.
        if status in (400, 404) and self._has_session:
            raise SessionNotFoundError(types.INVALID_REQUEST, "Session not found")
        is_unknown_method = status == 404 and self._is_modern
        if (is_discovery or is_unknown_method or status in (400, 500)) and has_type(response, JSON):
            answer = parse(await self._endpoint.read_all(response))
            if isinstance(answer, types.JSONRPCError):
                return answer
        raise Refused(status)

    async def _answer_among_events(self, response: Response) -> Answer:
        """A stream that breaks is resumed, if its events have ids."""
        events, failures = EventStream(self._endpoint), 0
        opened: Response | None = response
        while True:
            cause = ""
            try:
                opened = opened or await self._open_stream(events)
                failures = 0
                if answer := await self._pass_on(events, opened, is_for_call=True):
                    return answer
            except TooLarge:
                raise
            except (HttpFailure, OAuthError) as error:  # Neither may pass for a call never made.
                cause, failures = describe(error), failures + (opened is None)
            if not events.last_id or failures == _ATTEMPTS:
                if cause:
                    raise HttpFailure(cause)
                message = "its stream ended without a response"
                raise ConnectionClosedError(types.CONNECTION_CLOSED, message)
            opened = None
            await self._endpoint.pause(events.delay)

    async def _listen(self) -> None:
        """On the older protocol, what belongs to no call comes on a stream of its own."""
        events, failures = EventStream(self._endpoint), 0
        while True:
            failures += 1
            try:
                response = await self._open_stream(events)
                failures = 0
                await self._pass_on(events, response, is_for_call=False)
            except OAuthError:
                await self._next_accepted_request()  # That shows that there is a token again.
            except TooLarge:
                events.last_id = ""  # Resuming would bring the same message again, for ever.
            except HttpFailure as failure:
                if isinstance(failure, Refused) and failure.status == 405:
                    return  # It offers none.
                if failures >= _ATTEMPTS:
                    if not _may_pass(failure):
                        return
                    await self._next_accepted_request()
            await asyncio.sleep(events.delay)

    async def _next_accepted_request(self) -> None:
        self._was_accepted.clear()
        await self._was_accepted.wait()

    async def _open_stream(self, events: EventStream) -> Response:
        place = {"last-event-id": events.last_id} if events.last_id else {}
        response = await self._endpoint.send("GET", ASKING_FOR_EVENTS | place)
        if response.status >= 300 or not has_type(response, EVENTS):
            response.release()
            raise Refused(response.status)
        return response

    async def _pass_on(
        self, events: EventStream, response: Response, *, is_for_call: bool
    ) -> Answer | None:
        """Give the client a stream's messages, up to the call's answer. Releases the response."""
        events.begin(response)
        try:
            while data := await events.next():
                message = parse(data)
                if is_for_call and isinstance(message, Answer):
                    self._endpoint.release_at_end(response)
                    return message
                if message:
                    await self._inbox.put(message, copy_context())
                elif is_for_call:
                    raise MCPError.from_error_data(MALFORMED)
        except BaseException:
            response.release()
            raise
        response.release()
        return None

    async def _end_session(self) -> None:
        if self._has_session:
            with suppress(HttpFailure, OAuthError), anyio.move_on_after(_GOODBYE_SECONDS):
                (await self._endpoint.send("DELETE", _POSTING)).release()


def _may_pass(failure: HttpFailure) -> bool:
    """A server answers 409 until it notices that the stream before this one is dead."""
    if isinstance(failure, Refused):
        return failure.status >= 500 or failure.status in (408, 409, 429)
    return True
