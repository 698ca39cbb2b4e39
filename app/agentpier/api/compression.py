"""Unpacks a request's body in small steps, so that a bomb is stopped as soon as it shows."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

from agentpier.core.errors import InvalidRequest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STEP_BYTES = 512 * 1024
"""The most that one step reads, and the most that it gives."""
_MOST_FRAMES = 1024


class _Unpacker(Protocol):
    """Reads one frame. Several may follow one another."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def _gzip(_: bytes) -> _Unpacker:
    return zlib.decompressobj(16 + zlib.MAX_WBITS)


def _deflate(start: bytes) -> _Unpacker:
    """HTTP asks for zlib's header before the data, but some clients leave it out."""
    has_header = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


_UNPACKERS: dict[str, Callable[[bytes], _Unpacker]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": lambda _: zstd.ZstdDecompressor(),
}


def encoding_of(header: str) -> str | None:
    """What a `Content-Encoding` names, or None for a body that is not compressed."""
    names = [name for name in header.lower().replace(",", " ").split() if name != "identity"]
    if (encoding := ", ".join(names)) and encoding not in _UNPACKERS:
        raise InvalidRequest(
            f"A body with `Content-Encoding: {encoding[:100]}` cannot be read. Use one of gzip, "
            "zstd and deflate, or none.",
            status=415,
            code="unsupported_encoding",
            headers={"accept-encoding": "gzip, zstd, deflate"},
        )
    return encoding or None


def unpack(body: bytes, encoding: str) -> Iterator[bytes]:
    """The pieces of `body`, of which some may be empty."""
    position = 0
    for _ in range(_MOST_FRAMES):
        unpacker = _UNPACKERS[encoding](body[position : position + 2] or b"\0")
        data, is_hungry = b"", True
        while not unpacker.eof:
            if is_hungry and not data:
                if not (data := body[position : position + _STEP_BYTES]):
                    raise _broken(encoding, "it ends too soon")
                position += len(data)
            try:
                piece = unpacker.decompress(data, _STEP_BYTES)
            except (zlib.error, zstd.ZstdError) as error:
                raise _broken(encoding, str(error)) from None
            # zlib hands back what it has not read yet, where zstd keeps it.
            data, is_hungry = getattr(unpacker, "unconsumed_tail", b""), len(piece) < _STEP_BYTES
            yield piece
        if (position := position - len(unpacker.unused_data)) == len(body):
            return
    raise _broken(encoding, f"it has more than {_MOST_FRAMES} frames")


def _broken(encoding: str, cause: str) -> InvalidRequest:
    return InvalidRequest(f"The body is not the {encoding} that `Content-Encoding` says: {cause}.")
