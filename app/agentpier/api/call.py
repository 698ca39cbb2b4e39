"""One HTTP request, in plain ASGI: the model routes are too hot for a framework's objects."""

import asyncio
import math
from collections.abc import Callable, Mapping
from urllib.parse import quote

from starlette.types import Receive, Scope, Send

from agentpier.core.errors import AgentpierError, InvalidRequest, RunAborted
from agentpier.core.messages import Json
from agentpier.core.request import Caller, Hints
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import encode, read_object
from agentpier.runs.engine import Engine

SCOPE_KEY = "agentpier.call"
HAS_ARRIVED = "agentpier.has_arrived"
"""Our own server puts this in the scope of a request that is whole, and so needs no timer."""
Envelope = Callable[[AgentpierError], Json]
Headers = list[tuple[bytes, bytes]]

_PRINTABLE = "".join(map(chr, range(0x20, 0x7F)))
_LONGEST_HEADER = 1024


class Call:
    """The access check makes one for each request, and leaves it in the scope."""

    caller: Caller
    key_digest: str | None = None
    is_large = False
    """Known once the body has been read."""

    def __init__(self, engine: Engine, scope: Scope, receive: Receive, send: Send) -> None:
        self.engine = engine
        self.scope = scope
        self.receive = receive
        self.send = send
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}

    @property
    def hints(self) -> Hints:
        get = self.headers.get
        via = get("via")
        return Hints(
            traceparent=get("traceparent"),
            conversation_id=get("x-agentpier-conversation-id", "")[:256] or None,
            via=via and header_text(via),
            server_tools=get("x-agentpier-tools", "").lower() != "off",
            is_resend=get("x-stainless-retry-count", "0") != "0",
            idempotency_key=get("idempotency-key") or None,
        )

    async def json(self) -> Json:
        """The body as an object. One that is too large or too slow is refused unread."""
        settings = self.engine.runtime.setup.settings
        if HAS_ARRIVED in self.scope:
            return read_object(await self._body(settings.max_body_mb))
        try:
            async with asyncio.timeout(settings.body_timeout):
                return read_object(await self._body(settings.max_body_mb))
        except TimeoutError:
            raise InvalidRequest(
                f"The body did not arrive within {settings.body_timeout:g} s.",
                status=408,
                code="request_timeout",
                headers={"connection": "close"},
            ) from None

    async def _body(self, megabytes: float) -> bytes:
        limit = megabytes * 1024 * 1024
        declared = self.headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() else 0
        pieces, received = [], 0
        while max(size, received) <= limit:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise RunAborted("The client went away.")
            pieces.append(message.get("body", b""))
            received += len(pieces[-1])
            if received <= limit and not message.get("more_body"):
                self.is_large = received > LARGE_BYTES
                return b"".join(pieces)
        text = f"The body is over the limit of {megabytes:g} MB (AP_MAX_BODY_MB)."
        raise InvalidRequest(text, status=413, code="request_too_large")

    async def respond(self, body: bytes, status: int = 200, headers: Headers | None = None) -> None:
        ours = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        head = ours + headers if headers else ours
        await self.send({"type": "http.response.start", "status": status, "headers": head})
        await self.send({"type": "http.response.body", "body": body})

    async def fail(self, error: AgentpierError, envelope: Envelope) -> None:
        headers = dict(error.headers)
        if error.retry_after is not None:
            headers["retry-after"] = str(max(math.ceil(error.retry_after), 1))
        # Whatever a retry could cure, we have retried already, unless the error says when.
        if error.retry_after is None:
            headers.setdefault("x-should-retry", "false")
        await self.respond(encode(envelope(error)), error.status, encode_headers(headers))


def header_text(text: str) -> str:
    """Any text as a header's value. Model and parameter names are the caller's to choose."""
    text = text[:_LONGEST_HEADER]
    return (text if text.isascii() and text.isprintable() else quote(text, _PRINTABLE)).strip()


def encode_headers(headers: Mapping[str, str]) -> Headers:
    return [(name.encode(), header_text(value).encode()) for name, value in headers.items()]
