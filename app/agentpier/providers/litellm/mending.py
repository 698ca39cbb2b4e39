"""Makes up for two faults of litellm 1.115, in the bytes that it reads."""

import re
from collections.abc import AsyncIterator

from agentpier.formats.framing import Lines

FAILED_REASONS = frozenset({
    "error", "ERROR", "TIMEOUT", "network_error", "malformed_model_output", "malformed_tool_use",
    "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL",
})  # fmt: skip

_REASON = re.compile(rb'"(?:finish|stop)(?:_r|R)eason" ?: ?"(\w{1,40})"')
_LONGEST_REASON = 64
_COHERES_END = re.compile(rb'"type" ?: ?"message-end"')


class FinishReasons:
    """litellm reports a generation that failed as `stop`, and keeps no trace of the true reason.

    Only the last one counts, since a tool call's arguments come before it and may look like one.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._tail = b""

    def feed(self, data: bytes) -> None:
        data = self._tail + data
        self._tail = data[-_LONGEST_REASON:]
        if reasons := _REASON.findall(data):
            self.has_failed = reasons[-1].decode() in FAILED_REASONS


async def cohere_lines(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """litellm reads Cohere's stream only as bare JSON lines, never as server-sent events.

    It also expects the last event in an envelope that Cohere does not send, and so would miss
    the finish reason and the usage.
    """
    lines = Lines()
    async for data in body:
        yield b"".join(map(_cohere_line, lines.feed(data)))
    yield b"".join(map(_cohere_line, lines.feed(b"\n")))


def _cohere_line(line: bytes) -> bytes:
    event = line.removeprefix(b"data:").strip()
    if not event.startswith(b"{"):
        return b""
    if _COHERES_END.search(event):
        event = b'{"event":"message-end","data":%b}' % event
    return event + b"\n"
