"""An answer whose head has arrived."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct, field

from agentpier.core.errors import UpstreamError
from agentpier.providers.http.connection import Listener, UpstreamConnection

_PIECE_BYTES = 512 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_new_inflater = partial(zlib.decompressobj, _GZIP_OR_ZLIB)


class Response(Struct, eq=False):
    """Read it, then release it. A connection with anything left over is closed, not reused."""

    status: int
    headers: dict[bytes, bytes]
    _connection: UpstreamConnection
    _give_back: Callable[[UpstreamConnection], None] | None
    is_drained: bool = False
    """Whether the whole body has been taken."""

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1").strip()

    def all_headers(self) -> list[tuple[bytes, bytes]]:
        """With those that share a name, as cookies do. Ask before the response is released."""
        return [*self._connection.earlier_headers, *self.headers.items()]

    def is_ready(self) -> bool:
        """Whether `take` has something to give or to report."""
        connection = self._connection
        return bool(connection.pieces or connection.is_complete or connection.failure)

    def take(self, at_most: int = _PIECE_BYTES) -> bytes:
        """The next bytes of the body, if any are here."""
        if self.is_drained:
            return b""
        connection = self._connection
        data = b"".join(connection.pieces)
        connection.pieces.clear()
        if len(data) > at_most:
            connection.pieces.append(data[at_most:])
            return data[:at_most]
        if connection.is_complete:
            self.is_drained = True
        elif connection.failure and not data:
            raise _cut(connection.failure)
        if connection.is_paused:
            connection.resume_reading()
        connection.unread = 0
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
        if give_back := self._give_back:
            self._give_back, self.is_drained = None, True
            give_back(self._connection)


class CompressedResponse(Response):
    """Inflates a piece at a time, since a kilobyte can stand for a megabyte."""

    _inflater: "zlib._Decompress" = field(default_factory=_new_inflater)

    def take(self, at_most: int = _PIECE_BYTES) -> bytes:
        if self.is_drained:
            return b""
        packed = super().take(at_most)
        if self._inflater.eof and packed:  # Some servers compress each event by itself.
            self._inflater = _new_inflater()
        inflater = self._inflater
        try:
            data = inflater.decompress(packed, at_most)
        except zlib.error as error:
            raise UpstreamError(
                f"The answer could not be decompressed. {error}.", code="upstream_bad_response"
            ) from None
        rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if rest or (len(data) == at_most and not inflater.eof):
            # Even an empty piece keeps the response ready, for what the inflater still holds.
            self._connection.pieces.insert(0, rest)
            self.is_drained = False
        elif self.is_drained and not inflater.eof:
            raise _cut("its compressed body stops short")
        return data


def _cut(cause: str) -> UpstreamError:
    message = f"The connection broke before the answer was finished: {cause}."
    return UpstreamError(message, code="upstream_incomplete")
