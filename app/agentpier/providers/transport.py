"""HTTP to providers. Every network failure leaves here as an `UpstreamError`."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache

from yarl import URL

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import Part, Write
from agentpier.formats.decoder import Decoder
from agentpier.formats.failures import upstream_error
from agentpier.providers.pool import Pool, Response
from agentpier.providers.spec import Endpoint

Failure = Callable[[int, bytes], UpstreamError]

_BURST_BYTES = 16 * 1024
_LAST_BYTES_SECONDS = 0.1


class Transport:
    """One connection pool for the life of the process, so a reload never cuts a request."""

    def __init__(self) -> None:
        self.mark = f"agentpier-{secrets.token_hex(6)}"
        """Our name in `Via`, by which a request that comes back is known as a loop."""
        self._pool: Pool | None = None

    async def aclose(self) -> None:
        if self._pool is not None:
            await self._pool.aclose()
            self._pool = None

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
        url = _url(endpoint.base_url, path)
        response = await self.request(endpoint, "POST", url, headers, body, decoder.failure, via)
        parts: list[Part] = []
        try:
            # Some servers answer a request for a stream with plain JSON, or with a web page.
            kind = response.headers.get("content-type", "")
            if stream and not kind.startswith(("application/json", "text/html")):
                # In a task of its own, each chunk wakes these few frames and not the whole run.
                await asyncio.create_task(_relay(response, decoder, write))
            else:
                decoder.whole(await response.read_all(), parts)
            decoder.close(parts)
        finally:
            response.release()
        await write(parts)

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
        method, url = "GET" if body is None else "POST", _url(endpoint.base_url, path)
        response = await self.request(endpoint, method, url, headers, body, failure, via)
        try:
            return await response.read_all()
        finally:
            response.release()

    async def request(
        self,
        endpoint: Endpoint,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: object,
        failure: Failure,
        via: str | None,
    ) -> Response:
        """A successful response, for the caller to read and then release."""
        hop = f"1.1 {self.mark}"
        ours = {"content-type": "application/json", "via": f"{via}, {hop}" if via else hop}
        pool = self._pool = self._pool or Pool()
        fields = {**ours, **headers, **endpoint.headers}
        response = await pool.send(endpoint, method, url, fields, body)
        # Not even a redirect is followed: it would carry the key to another host.
        if response.status < 300:
            return response
        try:
            refusal = failure(response.status, await response.read_all())
        finally:
            response.release()
        refusal.retry_after = _retry_after(response.headers) or refusal.retry_after
        raise refusal


@lru_cache(maxsize=1024)
def _url(base_url: str, path: str) -> URL:
    base, _, query = base_url.partition("?")
    url = URL(base.rstrip("/") + path)
    return url.extend_query(query) if query else url


async def _relay(response: Response, decoder: Decoder, write: Write) -> None:
    frames = decoder.framing()
    while not decoder.done:
        data = await response.read_some(_BURST_BYTES)
        parts: list[Part] = []
        try:
            # At the end, a last frame may lack its blank line.
            for frame in frames.feed(data or b"\n\n"):
                decoder.frame(frame, parts)
        finally:
            if parts:
                await write(parts)
        if not data:
            return
        if len(data) == _BURST_BYTES:
            await asyncio.sleep(0)  # More is waiting, so nothing else would let other runs in.
    if not response.body.at_eof():
        # The connection can be used again only once its closing chunk has been read.
        with suppress(TimeoutError, UpstreamError):
            async with asyncio.timeout(_LAST_BYTES_SECONDS):
                await response.read_some()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * scale):
                return max(seconds, 0)
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
