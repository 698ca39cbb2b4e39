"""Lines and server-sent events, read from bytes that arrive in arbitrary pieces."""

from agentpier.core.errors import UpstreamError
from agentpier.formats.codec import encode_line

MAX_FRAME_BYTES = 64 * 1024 * 1024
PING = b": ping\n\n"
_LF, _CR = b"\n\r"


def sse(data: object, event: str | None = None) -> bytes:
    frame = b"data: %b\n\n" % encode_line(data)
    return b"event: %b\n%b" % (event.encode(), frame) if event else frame


def check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise UpstreamError(
            f"One piece of the answer is over {MAX_FRAME_BYTES >> 20} MB.",
            code="upstream_bad_response",
        )


class Lines:
    """Splits on CR, LF and CRLF only; U+2028 and its kin are ordinary characters in JSON."""

    __slots__ = ("_after_cr", "_tail")

    def __init__(self) -> None:
        self._tail = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        lines = data.splitlines()
        if data and (data[-1] != _LF or self._tail or self._after_cr):
            self._join_at_the_cuts(data, lines)
        return lines

    def _join_at_the_cuts(self, data: bytes, lines: list[bytes]) -> None:
        """The first line may have begun in an earlier piece, and the last may go on in the next."""
        if self._after_cr and data[0] == _LF:
            del lines[0]
        self._after_cr = data[-1] == _CR
        unfinished = b"" if data[-1] in (_LF, _CR) else lines.pop()
        if self._tail and lines:
            lines[0] = bytes(self._tail) + lines[0]
            self._tail.clear()
        self._tail += unfinished
        check_size(len(self._tail))


class ServerEvents:
    """Yields each event's data. Every provider repeats the event's name inside the JSON."""

    __slots__ = ("_data", "_lines", "_size")

    def __init__(self) -> None:
        self._lines = Lines()
        self._data: list[bytes] = []
        self._size = 0
        """About how much of an unfinished event has arrived."""

    def feed(self, data: bytes) -> list[bytes]:
        events, values = [], self._data
        for line in self._lines.feed(data):
            if line:
                field, colon, value = line.partition(b":")
                if field == b"data" and colon:
                    values.append(value.removeprefix(b" "))
                elif field == b"error" and colon:  # llama.cpp has sent its errors in such a field.
                    values.append(b'{"error":%b}' % value)
            elif values:
                events.append(b"\n".join(values))
                values.clear()
                self._size = 0
        if values:
            self._size += len(data)
            check_size(self._size)
        return events
