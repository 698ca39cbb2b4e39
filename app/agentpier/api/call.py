"""One HTTP request: its caller, its body within the limits, and its response."""

import asyncio
import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from agentpier.api.compression import encoding_of, unpack
from agentpier.api.user_header import read_user
from agentpier.api.workload import Workload
from agentpier.core.errors import AgentpierError, InvalidRequest, RunAborted
from agentpier.core.messages import Json
from agentpier.core.request import Caller, Hints
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import encode, read_object, too_large
from agentpier.formats.limits import memory_for
from agentpier.runs.engine import Engine

T = TypeVar("T")

SCOPE_KEY = "agentpier.call"
RETRY_COUNT = "x-stainless-retry-count"
HAS_ARRIVED = "agentpier.has_arrived"
"""Only our own server puts this in a scope, once the request is whole."""
TRY_WRITE = "agentpier.try_write"
"""Our own server's way to add to a stream with no task. It returns False if the client is slow."""
Envelope = Callable[[AgentpierError], Json]
Headers = list[tuple[bytes, bytes]]

_HINT_HEADERS = (
    "traceparent", "x-agentpier-conversation-id", "x-claude-code-session-id", "via",
    "x-agentpier-tools", RETRY_COUNT, "idempotency-key",
)  # fmt: skip
_PRINTABLE = "".join(map(chr, range(0x20, 0x7F)))
_LONGEST_HEADER = 1024
_WEIGHED_BYTES = 1024
"""A smaller body takes less memory, whatever it holds, than its connection does."""
_PACED_BYTES = 16 * 1024
_COPIES_WHILE_READ = 3
_COPIES_WHILE_SENT = 3
_DIGESTED_BYTES = 256 * 1024
_DIGEST_WAIT_SECONDS = 0.05


class Call:
    """The access check makes one for each request."""

    caller: Caller
    _held_for_answer = 0

    def __init__(
        self, engine: Engine, workload: Workload, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self.engine = engine
        self.settings = engine.runtime.setup.settings
        self.workload = workload
        self.scope = scope
        self.receive = receive
        self.send = send
        self.key_digest: str | None = None
        self.run: Run | None = None
        """The run that this request started, which its response's headers describe."""
        self.size = 0
        """Of the body, once it has been read, and of whatever it has brought in."""
        self.held = 0
        self._small_body: bytes | None = None
        self.headers: dict[str, str] = {}
        for name, value in scope["headers"]:
            self.headers[name.decode("latin-1")] = value.decode("latin-1")

    def hints(self) -> Hints:
        get = self.headers.get
        return _hints(get(self.caller.user_header or ""), *map(get, _HINT_HEADERS))

    async def json(self, read: Callable[[bytes], Json] = read_object) -> Json:
        """The body as an object. One that is too large or too slow is refused unread."""
        headers = self.headers
        encoding = "content-encoding" in headers and encoding_of(headers["content-encoding"])
        body = await (self._body() if HAS_ARRIVED in self.scope else self._body_in_time())
        self.size = len(body)
        self._small_body = body if RETRY_COUNT in headers and self.size <= _DIGESTED_BYTES else b""
        if encoding:
            body = await self._unpacked(body, encoding)
        if self.size <= _WEIGHED_BYTES:
            return read(body)
        document = await self.translate(read, body)
        self.hold(memory_for(body, document))
        return document

    def digest(self) -> bytes | None:
        """Of a small body that has been read. A retry's is the same as its original's."""
        return hashlib.sha256(self._small_body).digest() if self._small_body else None

    async def read_if_at_hand(self) -> None:
        """For the `digest` of a request that was refused unread."""
        declared = self.headers.get("content-length", "")
        if self._small_body is None and declared.isdecimal() and int(declared) <= _DIGESTED_BYTES:
            with suppress(TimeoutError, AgentpierError):
                async with asyncio.timeout(_DIGEST_WAIT_SECONDS):
                    self._small_body = await self._body()

    async def translate(self, work: Callable[..., T], *args: object) -> T:
        """Do work that takes the longer the larger the body is, without holding up other keys."""
        if self.size <= _PACED_BYTES:
            return work(*args)
        return await self.workload.read(self.caller.name, self.size > LARGE_BYTES, work, *args)

    def bring_in(self, size: int) -> None:
        """Count what the body refers to as if it had been sent."""
        self.size += size
        self.hold(self.held + size * _COPIES_WHILE_READ)

    def hold(self, size: int) -> None:
        """Count this much memory for the request until its end, or refuse it."""
        self.workload.hold(self.caller.name, self.held, size, self.settings.max_in_flight_mb)
        self.held = size

    def hold_answer(self, size: int) -> None:
        """Count the largest thing that is sent, since the client may leave it unread."""
        if (more := size * _COPIES_WHILE_SENT - self._held_for_answer) > 0:
            self.hold(self.held + more)
            self._held_for_answer += more

    async def _body_in_time(self) -> bytes:
        try:
            async with asyncio.timeout(self.settings.body_timeout):
                return await self._body()
        except TimeoutError:
            message = f"The body did not arrive within {self.settings.body_timeout:g} s."
            raise too_slow(message) from None

    async def _body(self) -> bytes:
        megabytes = self.settings.max_body_mb
        declared = self.headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() else 0
        pieces: list[bytes] = []
        received, has_more = 0, True
        while (size := max(size, received)) <= megabytes * 2**20:
            if size > _WEIGHED_BYTES and size * _COPIES_WHILE_READ > self.held:
                self.hold(size * _COPIES_WHILE_READ)
            if not has_more:
                return b"".join(pieces)
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise RunAborted("The client went away.")
            pieces.append(message.get("body", b""))
            received += len(pieces[-1])
            has_more = message.get("more_body", False)
        raise over_limit(megabytes)

    async def _unpacked(self, body: bytes, encoding: str) -> bytes:
        """Each step is counted before the next is taken, as if its bytes had just arrived."""
        megabytes, steps = self.settings.max_body_mb, unpack(body, encoding)
        read, key = self.workload.read, self.caller.name
        pieces: list[bytes] = []
        size = 0
        while (piece := await read(key, self.size > LARGE_BYTES, next, steps, None)) is not None:
            pieces.append(piece)
            if (size := size + len(piece)) > megabytes * 2**20:
                raise too_large(
                    f"Unpacked, the body is over the limit of {megabytes:g} MB (AP_MAX_BODY_MB)."
                )
            self.size = max(size, len(body))
            self.hold(self.size * _COPIES_WHILE_READ)
        self.size = size
        return b"".join(pieces)

    def run_headers(self) -> Headers:
        # No id is given that finds nothing.
        if (run := self.run) is None or not (run.events or run.is_detached):
            return encode_headers(run.headers) if run else []
        headers = [
            (b"x-agentpier-run-id", run.id.encode()),
            (b"x-agentpier-runner-source", run.source.encode()),
        ]
        if run.provider and run.model:
            headers += _model_headers(run.provider, run.model)
        if run.dropped:
            names = header_text(", ".join(sorted(run.dropped)))
            headers.append((b"x-agentpier-dropped-params", names.encode()))
        return headers + encode_headers(run.headers) if run.headers else headers

    async def respond(self, body: bytes, status: int = 200, more: Headers | None = None) -> None:
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        headers += self.run_headers()
        if more:
            headers = [*dict(headers + more).items()]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        if len(body) > LARGE_BYTES:
            await self.send_large(body, is_last=True)
        else:
            await self.send({"type": "http.response.body", "body": body})

    async def send_large(self, data: bytes, *, is_last: bool) -> None:
        """Returns once the client has read it: a server takes no second message until then."""
        await self.send({"type": "http.response.body", "body": data, "more_body": True})
        await self.send({"type": "http.response.body", "body": b"", "more_body": not is_last})

    async def fail(self, error: AgentpierError, envelope: Envelope) -> None:
        headers = dict(error.headers)
        if error.retry_after is not None:
            headers["retry-after"] = str(max(math.ceil(error.retry_after), 1))
        # Whatever a retry could cure, we have retried already, unless the error says when.
        if error.retry_after is None:
            headers.setdefault("x-should-retry", "false")
        await self.respond(encode(envelope(error)), error.status, encode_headers(headers))


def over_limit(megabytes: float) -> InvalidRequest:
    return too_large(f"The body is over the limit of {megabytes:g} MB (AP_MAX_BODY_MB).")


def too_slow(message: str) -> InvalidRequest:
    return InvalidRequest(
        message, status=408, code="request_timeout", headers={"connection": "close"}
    )


@lru_cache(maxsize=64)
def _hints(user: str | None, *values: str | None) -> Hints:
    traceparent, conversation, session, via, tools, retries, idempotency_key = values
    return Hints(
        traceparent=traceparent,
        conversation_id=(conversation or session or "")[:256] or None,
        user=read_user(user) if user else None,
        via=via and header_text(via),
        server_tools=(tools or "").lower() != "off",
        is_resend=retries not in (None, "0"),
        idempotency_key=idempotency_key or None,
    )


@lru_cache(maxsize=256)
def _model_headers(provider: str, model: str) -> Headers:
    return encode_headers({"x-agentpier-provider": provider, "x-agentpier-model": model})


def header_text(text: str) -> str:
    """Any text as a header's value. Model and parameter names are the caller's to choose."""
    text = text[:_LONGEST_HEADER]
    return (text if text.isascii() and text.isprintable() else quote(text, _PRINTABLE)).strip()


def encode_headers(headers: Mapping[str, str]) -> Headers:
    return [(name.encode(), header_text(value).encode()) for name, value in headers.items()]
