"""Carries the SDK's requests over the gateway's own HTTP client, which takes far less CPU."""

import asyncio
from collections.abc import AsyncIterator
from urllib.request import getproxies_environment

import httpx2
from msgspec import Raw

from agentpier.core.errors import AgentpierError, UpstreamError
from agentpier.providers.http.pool import NotConnected, Pool, Unanswered
from agentpier.providers.http.response import Response
from agentpier.providers.http.target import prepare, proxy_for

_IDLE_SECONDS = 3.5
"""Under the 5 s of uvicorn and Node: a call on a socket that they are closing cannot be resent."""
_GOODBYE_SECONDS = 1.5
_PIECE_BYTES = 64 * 1024


class PooledHttp(httpx2.AsyncBaseTransport):
    """For one server. The SDK follows a redirect only within its origin, or up to HTTPS."""

    def __init__(self, url: str) -> None:
        self._pool = Pool(idle_seconds=_IDLE_SECONDS, may_resend=False)
        variables = {f"{kind}_proxy": value for kind, value in getproxies_environment().items()}
        self._proxy = proxy_for(url, variables)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        content = await request.aread()
        try:
            headers = {name.decode(): value.decode() for name, value in request.headers.raw}
            to = prepare(request.method, str(request.url), headers, self._proxy, takes_gzip=False)
            async with asyncio.timeout(_GOODBYE_SECONDS if request.method == "DELETE" else None):
                response = await self._pool.send(to, Raw(content) if content else None)
        except NotConnected as error:
            raise httpx2.ConnectError(f"no connection could be made ({error.cause})") from None
        except Unanswered as error:
            raise httpx2.ReadError(error.cause) from None
        except AgentpierError as error:
            raise httpx2.LocalProtocolError(error.message.removesuffix(".")) from None
        except TimeoutError:
            raise httpx2.ReadTimeout("it did not answer in time") from None
        return httpx2.Response(
            response.status, headers=response.all_headers(), stream=_PooledBody(response)
        )

    async def aclose(self) -> None:
        await self._pool.aclose()


class _PooledBody(httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response = self._response
        try:
            yield response.take(_PIECE_BYTES)  # A short body came with its head.
            while data := await response.read_some(_PIECE_BYTES):
                yield data
        except UpstreamError as error:
            raise httpx2.ReadError(error.message.removesuffix(".")) from None

    async def aclose(self) -> None:
        self._response.release()
