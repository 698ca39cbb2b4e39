"""A server's stream of events, which may go on over several responses."""

from collections import deque

from agentpier.formats.framing import Lines
from agentpier.providers.http.response import Response
from agentpier.tools.mcp.endpoint import EVENTS, HttpEndpoint, TooLarge
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, TOO_LARGE

ASKING_FOR_EVENTS = {"accept": EVENTS, "cache-control": "no-store"}

_SHORTEST_DELAY_SECONDS = 0.02
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventStream:
    def __init__(self, endpoint: HttpEndpoint) -> None:
        self.last_id = ""
        """Of the last whole event that had one. The stream can be resumed after it."""
        self.delay = 1.0
        """How many seconds the server wants before that."""
        self._endpoint = endpoint

    def begin(self, response: Response) -> None:
        self._response = response
        self._splitter = Lines()
        self._lines: deque[bytes] = deque()

    async def next(self, wanted: bytes = b"message") -> bytes:
        """The data of the next event of that name. Empty only at the end of the response."""
        name, id, size = b"", b"", 0
        data: list[bytes] = []
        while True:
            while not self._lines:
                if not (piece := await self._endpoint.read_some(self._response, b"data:")):
                    return b""
                if (size := size + len(piece)) > MAX_MESSAGE_BYTES:
                    raise TooLarge(TOO_LARGE)
                self._lines += self._splitter.feed(piece)
            line = self._lines.popleft()
            field, _, value = line.removeprefix(_BYTE_ORDER_MARK).partition(b":")
            value = value.removeprefix(b" ")
            if not line:
                self.last_id = id.decode(errors="replace") or self.last_id
                if (name or b"message") == wanted and (text := b"\n".join(data)):
                    return self._endpoint.without_tokens(text)
                name, id, size, data = b"", b"", 0, []
            elif field == b"data":
                data.append(value)
            elif field == b"event":
                name = value
            elif field == b"id" and b"\0" not in value:
                id = value
            elif field == b"retry" and value.isdigit():
                self.delay = max(int(value[:12]) / 1000, _SHORTEST_DELAY_SECONDS)
