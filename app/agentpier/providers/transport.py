"""HTTP to providers. Every network failure leaves here as an `UpstreamError`."""

import math
import secrets
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from email.utils import parsedate_to_datetime

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import WRITTEN, Part, Write
from agentpier.formats.broken_text import mend
from agentpier.formats.codec import SplitCharacter
from agentpier.formats.decoder import Decoder
from agentpier.formats.failures import upstream_error
from agentpier.providers.answer_size import SMALL_BYTES, AnswerSizes, check_weight, width
from agentpier.providers.helper_process import HelperProcess
from agentpier.providers.http.body import Form
from agentpier.providers.http.pool import Pool
from agentpier.providers.http.relay import StreamRelay
from agentpier.providers.http.response import Response
from agentpier.providers.http.target import PreparedRequest, prepare
from agentpier.providers.spec import Endpoint

Failure = Callable[[int, bytes], UpstreamError]

_NOT_STREAMS = (b"application/json", b"text/html")
_MOST_PREPARED = 1024
_KEPT_HEAD_BYTES = 8192


class Transport:
    """One connection pool for the life of the process, so a reload never cuts a request.

    A `body` goes as JSON, unless it is a `Form`.
    """

    def __init__(self) -> None:
        self.mark = f"agentpier-{secrets.token_hex(6)}"
        """Our name in `Via`, by which a request that comes back is known as a loop."""
        self.sizes = AnswerSizes()
        self.borrow: Callable[[int], AbstractContextManager[object]] = nullcontext
        """Reserves memory while a wire needs it, or raises if there is none.

        Only a server sets it.
        """
        self.helper: HelperProcess | None = None
        """Where litellm runs, if this process is someone else's."""
        self._pool: Pool | None = None
        self._prepared: dict[Hashable, PreparedRequest] = {}

    async def aclose(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.aclose()

    async def complete(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object,
        decoder: Decoder,
        write: Write,
        *,
        stream: bool,
        via: str | None = None,
    ) -> None:
        """Post one model call, and write its answer as it arrives."""
        prepared = self.prepare(endpoint, path, headers, body, via)
        response = await self.request(prepared, body, decoder.failure)
        parts: list[Part] = []
        try:
            # Some servers answer a request for a stream with plain JSON, or with a web page.
            if stream and not response.headers.get(b"content-type", b"").startswith(_NOT_STREAMS):
                await StreamRelay(response, decoder, write, self.sizes).run()
            else:
                answer = response.take()
                if not response.is_drained:
                    answer = await self.read(response, answer)
                try:
                    decoder.whole(answer, parts)
                except SplitCharacter:
                    decoder.whole(mend(answer), parts)
            decoder.close(parts)
        finally:
            self.release(response)
        if (writing := write(parts)) is not WRITTEN:
            await writing

    async def fetch(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object = None,
        *,
        failure: Failure = upstream_error,
        via: str | None = None,
    ) -> bytes:
        """Post `body`, or get if there is none, and return the whole answer."""
        prepared = self.prepare(endpoint, path, headers, body, via)
        response = await self.request(prepared, body, failure)
        try:
            return await self.read(response)
        finally:
            self.release(response)

    async def request(self, prepared: PreparedRequest, body: object, failure: Failure) -> Response:
        """A successful response, for the caller to read and then `release`."""
        pool = self._pool = self._pool or Pool()
        response = await pool.send(prepared, body)
        # Not even a redirect is followed: it would carry the key to another host.
        if response.status >= 300:
            raise await _refusal(response, failure)
        return response

    def release(self, response: Response) -> None:
        self.sizes.forget(response)
        response.release()

    def prepare(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: object,
        via: str | None = None,
    ) -> PreparedRequest:
        """A request to a path of an endpoint. Its head is built once, and then only looked up."""
        if type(body) is Form:
            headers = {**headers, "content-type": body.content_type}
        method = "GET" if body is None else "POST"
        key = (
            method, endpoint.base_url, path, endpoint.proxy, endpoint.ca_file, via, self.mark,
            *headers.items(), *endpoint.headers.items(),
        )  # fmt: skip
        if found := self._prepared.get(key):
            return found
        found = self.prepare_at(endpoint, method, _url(endpoint.base_url, path), headers, via)
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared.clear()
        if len(found.head) <= _KEPT_HEAD_BYTES:  # A caller can make a header very long.
            self._prepared[key] = found
        return found

    def prepare_at(
        self, endpoint: Endpoint, method: str, url: str, headers: Mapping[str, str], via: str | None
    ) -> PreparedRequest:
        """A request to any address, with an endpoint's proxy, authorities and headers."""
        hop = f"1.1 {self.mark}"
        ours = {"content-type": "application/json", "via": f"{via}, {hop}" if via else hop}
        fields = {**ours, **headers, **endpoint.headers}
        return prepare(method, url, fields, endpoint.proxy, endpoint.ca_file)

    async def read(self, response: Response, taken: bytes = b"") -> bytes:
        """The whole body, within the limit for an answer."""
        body = bytearray(taken)
        try:
            while not response.is_drained:
                if len(body) > SMALL_BYTES:
                    await self.sizes.grow(response, len(body))
                body += await response.read_some()
            check_weight(len(body) * width(body))
            return bytes(body)
        finally:
            body.clear()  # An error keeps this frame for as long as anybody keeps the error.


def _url(base_url: str, path: str) -> str:
    base, _, query = base_url.partition("?")
    url = base.rstrip("/") + path
    return f"{url}{'&' if '?' in path else '?'}{query}" if query else url


async def _refusal(response: Response, failure: Failure) -> UpstreamError:
    """Read a failed response as an error.

    If its body is endless or cut short, the status alone decides.
    """
    said = bytearray()
    try:
        with suppress(UpstreamError):
            while len(said) < SMALL_BYTES and not response.is_drained:
                said += await response.read_some()
    finally:
        response.release()
    error = failure(response.status, bytes(said))
    error.retry_after = _retry_after(response) or error.retry_after
    return error


def _retry_after(response: Response) -> float | None:
    for name, scale in ((b"retry-after-ms", 0.001), (b"retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(response.header(name)) * scale):
                return max(seconds, 0)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(response.header(b"retry-after"))
        return max(moment.timestamp() - time.time(), 0)
    return None
