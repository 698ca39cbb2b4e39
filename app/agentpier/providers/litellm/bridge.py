"""Carries litellm's HTTP over our own transport.

litellm classifies errors by their wording, loses `Retry-After`, follows redirects, retries in
places where it cannot be told not to, and takes proxies only from the environment. With the
bytes in our hands, its providers fail, proxy and hang up like all the others.
"""

from collections.abc import AsyncIterator
from contextvars import ContextVar

import httpx
from msgspec import Raw

from agentpier.core.errors import UpstreamError
from agentpier.formats.gemini.failures import gemini_error
from agentpier.providers.answer_size import SMALL_BYTES, width
from agentpier.providers.http.response import Response
from agentpier.providers.litellm.mending import FinishReasons, cohere_lines
from agentpier.providers.spec import Endpoint
from agentpier.providers.transport import Transport

_current: ContextVar["BridgedCall | None"] = ContextVar("bridged_call", default=None)

_BURST_BYTES = 4096
"""litellm decodes all that it is handed before other requests get a turn, and is slow."""

# Our client frames and decompresses the bodies itself.
_NOT_RELAYED = frozenset(
    {"accept-encoding", "connection", "content-encoding", "content-length", "transfer-encoding"}
)


class BridgedCall:
    """The requests of one litellm call. Leaving the `with` block hangs up on all of them."""

    def __init__(
        self, transport: Transport, endpoint: Endpoint, via: str | None, *, is_cohere_stream: bool
    ) -> None:
        self.failure: UpstreamError | None = None
        """What really went wrong, whatever litellm makes of it."""
        self.has_sent = False
        self.is_drained = False
        """Whether the last response has been read to its end."""
        self.reasons = FinishReasons()
        self._is_cohere_stream = is_cohere_stream
        self._transport = transport
        self._endpoint = endpoint
        self._via = via
        self._responses: list[Response] = []
        self._relayed: list[httpx.Response] = []

    def __enter__(self) -> "BridgedCall":
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _current.reset(self._token)
        for response in self._responses:
            self._transport.release(response)
        self.failure = None  # Its frames refer back to this object.
        # httpx ties each response and its stream into a cycle, which holds both bodies. Python
        # collects by the count of objects, and a few huge strings never reach that.
        for relayed in self._relayed:
            relayed.stream = httpx.ByteStream(b"")
        self._relayed.clear()

    async def send(self, request: httpx.Request) -> httpx.Response:
        self.failure, self.has_sent, self.is_drained = None, True, False
        prepared = self._transport.prepare_at(
            self._endpoint, request.method, str(request.url), _relayed(request.headers), self._via
        )
        body = None if request.method == "GET" else Raw(await request.aread())
        try:
            # This reads the usual envelopes of an error, and Vertex AI's details besides.
            response = await self._transport.request(prepared, body, gemini_error)
        except UpstreamError as error:
            self.failure = error
            raise
        self._responses.append(response)
        # litellm would blame the caller for a web page that it cannot parse.
        if response.header(b"content-type").startswith("text/html"):
            message = "It answered with an HTML page: check the base URL."
            self.failure = UpstreamError(message, code="upstream_bad_response")
            raise self.failure
        headers = _relayed(httpx.Headers(response.headers))
        pieces = self._read(response)
        content = cohere_lines(pieces) if self._is_cohere_stream else pieces
        relayed = httpx.Response(response.status, headers=headers, stream=_Body(content))
        self._relayed.append(relayed)
        return relayed

    async def _read(self, response: Response) -> AsyncIterator[bytes]:
        size, widest = 0, 1
        try:
            while data := await response.read_some(_BURST_BYTES):
                widest = max(widest, width(data))
                if (size := size + len(data)) > SMALL_BYTES:
                    await self._transport.sizes.grow(response, size * widest)
                self.reasons.feed(data)
                yield data
        except UpstreamError as error:
            self.failure = error
            raise
        self.is_drained = True


class _Body(httpx.AsyncByteStream):
    def __init__(self, pieces: AsyncIterator[bytes]) -> None:
        self._pieces = pieces

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._pieces


class Bridge(httpx.AsyncBaseTransport):
    """Sends the requests of our own calls over our transport.

    A tool file may call litellm too, and its requests still use litellm's.
    """

    def __init__(self, usual: httpx.AsyncBaseTransport) -> None:
        self._usual = usual

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if bridged := _current.get():
            return await bridged.send(request)
        return await self._usual.handle_async_request(request)

    async def aclose(self) -> None:
        await self._usual.aclose()


def _relayed(headers: httpx.Headers) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _NOT_RELAYED}
