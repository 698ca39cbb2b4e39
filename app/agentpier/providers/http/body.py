"""Request bodies that are sent a piece at a time."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Iterable

from msgspec import Struct

PIECE_BYTES = 256 * 1024

# As browsers write a name in a form.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class Upload(Struct, frozen=True):
    """A file in a form."""

    filename: str
    content_type: str
    content: AsyncIterable[bytes]
    size: int | None = None
    """Without it the form is sent in chunks, which a few servers refuse."""


class Form:
    """A `multipart/form-data` body. Sending it reads each upload once."""

    def __init__(self, fields: Iterable[tuple[str, str | Upload]]) -> None:
        boundary = secrets.token_hex(16)
        self.content_type = f"multipart/form-data; boundary={boundary}"
        self._parts: list[bytes | Upload] = []
        for name, value in fields:
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_escaped(name)}"'
            if isinstance(value, str):
                self._parts.append(f"{head}\r\n\r\n{value}\r\n".encode())
            else:
                kind = "".join(filter(str.isprintable, value.content_type))
                head += f'; filename="{_escaped(value.filename)}"\r\nContent-Type: {kind}\r\n\r\n'
                self._parts += [head.encode(), value, b"\r\n"]
        self._parts.append(f"--{boundary}--\r\n".encode())
        sizes = [len(part) if isinstance(part, bytes) else part.size for part in self._parts]
        self._size = None if None in sizes else sum(filter(None, sizes))

    @property
    def framing(self) -> bytes:
        """The end of the request's head."""
        return b"transfer-encoding: chunked\r\n\r\n" if self._size is None else length(self._size)

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield self._framed(part)
                continue
            size = 0
            async for piece in part.content:
                size += len(piece)
                if part.size is not None and size > part.size:
                    break
                if piece:  # An empty chunk would end the body.
                    yield self._framed(piece)
            if part.size not in (None, size):
                raise ValueError(f"The upload does not hold the {part.size} bytes that it names.")
        if self._size is None:
            yield self._framed(b"")

    def _framed(self, piece: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(piece), piece) if self._size is None else piece


def length(size: int) -> bytes:
    return b"content-length: %d\r\n\r\n" % size


async def in_pieces(data: bytes) -> AsyncGenerator[bytes, None]:
    """Split a large body, which in one write would be copied and encrypted whole."""
    for start in range(0, len(data), PIECE_BYTES):
        yield data[start : start + PIECE_BYTES]


def _escaped(name: str) -> str:
    return name.translate(_ESCAPES)
