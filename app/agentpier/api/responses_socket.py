"""The WebSocket on `/v1/responses`.

The handshake and each message pass through the app as HTTP requests of their own. So they meet
the very same checks, limits and middleware, with the keys and settings of that moment.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable
from io import BytesIO
from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Response, WebSocket, WebSocketDisconnect
from msgspec import Meta, Struct
from starlette.types import Message, Receive, Scope, Send

from agentpier.api.call import RETRY_COUNT, Call, Headers
from agentpier.api.dependencies import AnyCall
from agentpier.api.responses import PATH, SOCKET_TURN, SocketTurn
from agentpier.core.errors import AgentpierError, InvalidRequest
from agentpier.core.messages import Json
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.chat.client_answer import envelope
from agentpier.formats.codec import encode, present, read_object, too_large, validate
from agentpier.runs.recent_responses import RecentResponses

router = APIRouter(include_in_schema=False)

LISTENER = "agentpier.socket_listener"
LIFETIME_SECONDS = 3600

_SOCKET = "agentpier.socket"
_SHARED_SCOPE = ("asgi", "http_version", "server", "client", "root_path", "path", "query_string")
# These describe the handshake, and would be false of a message.
_NOT_REPEATED = (
    b"content-",
    b"idempotency-key",
    RETRY_COUNT.encode(),
    b"upgrade",
    b"sec-websocket",
)
_MAX_WAITING = 16
_OWN_BYTES = 64 * 1024
"""What an open socket counts for, which bounds how many one key can have."""
_NORMAL, _REFUSED, _TOO_LARGE, _RESTARTING, _TRY_LATER = 1000, 1008, 1009, 1012, 1013


class _Head(Struct):
    type: str
    stream_id: Annotated[str, Meta(max_length=256)] | None = None
    previous_response_id: str | None = None


_read_head = msgspec.json.Decoder(_Head).decode


@router.websocket(PATH)
async def open_socket(websocket: WebSocket) -> None:
    scope = websocket.scope
    socket = _Socket(scope, websocket.receive, websocket.send)
    await websocket.receive()

    async def refuse(message: Message) -> None:
        if socket.is_accepted:
            return
        if "websocket.http.response" in scope.get("extensions", ()):
            await websocket.send({**message, "type": f"websocket.{message['type']}"})
        elif message["type"] == "http.response.start":
            await websocket.close(_REFUSED)

    handshake = as_http(scope, "GET") | {_SOCKET: socket}
    await scope["app"](handshake, asyncio.Future, refuse)


@router.get(PATH)
async def hold_socket(call: AnyCall) -> Response:
    """The handshake has been admitted, and this request lasts as long as its socket."""
    if _SOCKET not in call.scope:
        raise HTTPException(405)
    await call.scope[_SOCKET].serve(call)
    return Response()


def as_http(scope: Scope, method: str) -> Json:
    """The scope of a request that arrives over a socket with this one."""
    shared = {name: scope[name] for name in _SHARED_SCOPE if name in scope}
    scheme = "https" if scope.get("scheme") == "wss" else "http"
    headers = [each for each in scope["headers"] if not each[0].startswith(_NOT_REPEATED)]
    return shared | {"type": "http", "method": method, "scheme": scheme, "headers": headers}


class _Socket:
    """Answers its messages one at a time, in their order."""

    is_accepted = False
    _call: Call

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._recent = RecentResponses(self._hold_recent)
        self._recent_bytes = self._arriving_bytes = 0
        self._waiting: deque[bytes] = deque()
        self._room = asyncio.Semaphore(_MAX_WAITING)
        self._has_news = asyncio.Event()
        self.is_gone = asyncio.Event()
        self._ending: tuple[int, AgentpierError | None] | None = None

    async def serve(self, call: Call) -> None:
        self._call = call
        self._hold()
        await self._send({"type": "websocket.accept"})
        self.is_accepted, self._scope[LISTENER] = True, self
        reader = asyncio.create_task(self._read())
        expiry = asyncio.get_running_loop().call_later(LIFETIME_SECONDS, self._expire)
        try:
            with call.engine.keys.guarding(
                call.key_digest, call.caller, lambda error: self._end(_REFUSED, error)
            ):
                while self._ending is None:
                    if self._waiting:
                        await self._answer(self._waiting.popleft())
                        self._room.release()
                    else:
                        self._has_news.clear()
                        await self._has_news.wait()
            code, error = self._ending
            if error:
                await self.send_error(error.status, envelope(error), None)
            await self._transmit({"type": "websocket.close", "code": code})
        finally:
            reader.cancel()
            expiry.cancel()
            self._ending = self._ending or (_NORMAL, None)

    def admit(self, size: int) -> bool:
        self._arriving_bytes += size
        if self._ending is not None:  # Only the reply to our closing is still of interest.
            return self._arriving_bytes < _OWN_BYTES
        call = self._call
        call.settings = call.engine.runtime.setup.settings  # A socket outlasts reloads.
        megabytes = call.settings.max_body_mb
        if self._arriving_bytes > megabytes * 2**20 + _OWN_BYTES:
            message = f"The message is over the limit of {megabytes:g} MB (AP_MAX_BODY_MB)."
            self._end(_TOO_LARGE, too_large(message))
        elif self._arriving_bytes > _OWN_BYTES:
            self._hold_or_end()
        return self._ending is None

    def stop(self) -> None:
        self._end(_RESTARTING)

    def send_event(self, event: bytes, more: Json) -> Awaitable[None]:
        if more:
            event = b"%b,%b" % (event[:-1], encode(more)[1:])
        return self._transmit({"type": "websocket.send", "text": event.decode()})

    async def send_error(self, status: int, body: Json, lane: str | None, **more: object) -> None:
        event = {"type": "error", "status": status, **body, **more}
        await self.send_event(encode(event), {"stream_id": lane} if lane else {})
        if status == 401:
            self._end(_REFUSED)

    async def _transmit(self, message: Message) -> None:
        if not self.is_gone.is_set():
            try:
                await self._send(message)
            except (WebSocketDisconnect, OSError):
                self._lose()

    async def _read(self) -> None:
        """Reads on while a response is made, to notice when the client leaves."""
        while await self._room.acquire():
            message = await self._receive()
            if message["type"] == "websocket.disconnect":
                self._lose()
                return
            self._waiting.append(message.get("bytes") or (message.get("text") or "").encode())
            self._arriving_bytes = 0
            self._has_news.set()
            self._hold_or_end()

    async def _answer(self, message: bytes) -> None:
        self._hold_or_end()  # From here on, the message's own request counts it.
        try:
            head = await self._call.workload.read(
                self._call.caller.name, len(message) > LARGE_BYTES, _head_of, message
            )
        except InvalidRequest as error:
            await self.send_error(error.status, envelope(error), None)
            return
        exchange = _Exchange(self, message, head.stream_id)
        scope = as_http(self._scope, "POST") | {
            SOCKET_TURN: SocketTurn(self._recent, head.stream_id)
        }
        await self._scope["app"](scope, exchange.receive, exchange.send)
        if exchange.has_failed:
            self._recent.forget(head.previous_response_id)

    def _hold(self) -> None:
        waiting = sum(map(len, self._waiting))
        size = _OWN_BYTES + self._recent_bytes + waiting + 2 * self._arriving_bytes
        try:
            self._call.hold(size)
        except AgentpierError:
            if size > self._call.held:  # To need less than before is no offence.
                raise

    def _hold_or_end(self) -> None:
        try:
            self._hold()
        except AgentpierError as error:
            self._end(_TRY_LATER, error)

    def _hold_recent(self, size: int) -> None:
        self._recent_bytes = size
        self._hold()

    def _expire(self) -> None:
        message = f"A connection lasts {LIFETIME_SECONDS / 60:g} minutes. Open a new one."
        self._end(_NORMAL, InvalidRequest(message, code="websocket_connection_limit_reached"))

    def _lose(self) -> None:
        self.is_gone.set()
        self._end(_NORMAL)

    def _end(self, code: int, error: AgentpierError | None = None) -> None:
        """Close once the response that is under way has ended."""
        self._ending = self._ending or (code, error)
        self._has_news.set()


class _Exchange:
    """One message as a request's body, and that request's response as events."""

    has_failed = False
    _status = 200

    def __init__(self, socket: _Socket, message: bytes, lane: str | None) -> None:
        self._socket = socket
        self._message: bytes | None = message
        self._lane = lane
        self._headers: dict[str, str] = {}

    async def receive(self) -> Message:
        if (body := self._message) is not None:
            self._message = None
            return {"type": "http.request", "body": body}
        await self._socket.is_gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status, self._headers = message["status"], _worth_telling(message["headers"])
        elif self._status == 200:
            await self._relay(message.get("body", b""))
        elif body := message.get("body"):
            self.has_failed = True
            error = msgspec.json.decode(body)
            await self._socket.send_error(self._status, error, self._lane, headers=self._headers)

    async def _relay(self, frames: bytes) -> None:
        """A socket has no headers, so the first event carries them."""
        is_error = False
        for line in BytesIO(frames):  # One at a time, since an ending can be tens of megabytes.
            if line.startswith(b"event: "):
                is_error = line == b"event: error\n"
                self.has_failed |= is_error
            # `response.failed` follows an error, and a turn ends only once.
            elif line.startswith(b"data: ") and not is_error:
                event = line[len(b"data: ") : -1]
                more = present(headers=self._headers or None, stream_id=self._lane)
                self._headers = {}
                await self._socket.send_event(event, more)


def _head_of(message: bytes) -> _Head:
    try:
        head = _read_head(message)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # Half a character is mended here, and anything else is refused with its cause.
        head = validate(read_object(message), _Head)
    if head.type != "response.create":
        raise InvalidRequest("The only event that is served is `response.create`.", param="type")
    return head


def _worth_telling(headers: Headers) -> dict[str, str]:
    kept = (b"x-agentpier-", b"x-ratelimit-", b"retry-after")
    return {name.decode(): value.decode() for name, value in headers if name.startswith(kept)}
