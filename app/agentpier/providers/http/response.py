"""An answer whose head has arrived."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable

from agentpier.core.errors import UpstreamError
from agentpier.providers.http.connection import Listener, UpstreamConnection

_PIECE_BYTES = 512 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Response:
    """Read it, then release it. A connection with anything left over is closed, not reused."""

    __slots__ = (
        "_connection", "_give_back", "_inflater", "_is_inflating", "_rest",
        "headers", "is_drained", "status",
    )  # fmt: skip

    def __init__(self, connection: UpstreamConnection, give_back: Callable[[], None]) -> None:
        self.status = connection.status
        self.headers = connection.headers
        self.is_drained = False
        """Whether the whole body has been taken."""
        self._connection = connection
        self._give_back: Callable[[], None] | None = give_back
        self._rest = b""
        is_compressed = self.headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate")
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB) if is_compressed else None
        self._is_inflating = False

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1").strip()

    def all_headers(self) -> list[tuple[bytes, bytes]]:
        """With those that share a name, as cookies do. Ask before the response is released."""
        return [*self._connection.earlier_headers, *self.headers.items()]

    def is_ready(self) -> bool:
        """Whether `take` has something to give or to report."""
        connection = self._connection
        if self._rest or self._is_inflating or connection.pieces:
            return True
        return connection.is_complete or connection.failure is not None

    def take(self, at_most: int = _PIECE_BYTES) -> bytes:
        """The next bytes of the body, if any are here."""
        if self.is_drained:
            return b""
        connection = self._connection
        data = self._rest or connection.take()
        if connection.failure and not (data or self._is_inflating or connection.is_complete):
            raise _cut(connection.failure)
        if self._inflater:
            data = self._inflate(data, at_most)
        elif len(data) > at_most:
            data, self._rest = data[:at_most], data[at_most:]
        else:
            self._rest = b""
        if connection.is_complete:
            self.is_drained = not (self._rest or self._is_inflating or connection.pieces)
            if self.is_drained and self._inflater and not self._inflater.eof:
                raise _cut("its compressed body stops short")
        return data

    def wait(self, listener: Listener | None = None) -> Awaitable[None]:
        """Until there is more to take. Other tasks always get a turn, even during a flood."""
        return asyncio.sleep(0) if self.is_ready() else self._connection.wait(listener)

    async def read_some(self, at_most: int = _PIECE_BYTES) -> bytes:
        """Empty only at the end of the body."""
        while not self.is_drained:
            await self.wait()
            if data := self.take(at_most):
                return data
        return b""

    def release(self) -> None:
        give_back, self._give_back = self._give_back, None
        if give_back:
            self._rest, self.is_drained = b"", True
            give_back()

    def _inflate(self, data: bytes, at_most: int) -> bytes:
        """A piece at a time, since a kilobyte can stand for a megabyte."""
        assert self._inflater
        if self._inflater.eof and data:  # Some servers compress each event by itself.
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        inflater = self._inflater
        try:
            data = inflater.decompress(data, at_most)
        except zlib.error as error:
            raise UpstreamError(
                f"The answer could not be decompressed. {error}.", code="upstream_bad_response"
            ) from None
        self._rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        self._is_inflating = len(data) == at_most and not inflater.eof
        return data


def _cut(cause: str) -> UpstreamError:
    message = f"The connection broke before the answer was finished: {cause}."
    return UpstreamError(message, code="upstream_incomplete")
