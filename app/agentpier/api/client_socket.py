"""Both directions of a client's socket, each of which can be held back."""

import asyncio
from collections.abc import Callable


async def expect_reading(transport: asyncio.Transport, patience: Callable[[], float]) -> None:
    """Drop a client as soon as it has read nothing for a while."""
    before = None
    while (unsent := transport.get_write_buffer_size()) != before:
        before = unsent
        await asyncio.sleep(patience())
    transport.abort()


class ClientSocket:
    __slots__ = ("_is_reading", "drained", "loop", "transport", "unsent")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.loop = asyncio.get_running_loop()
        """Asking asyncio for it is a system call in Python 3.11."""
        self.unsent: list[bytes] = []
        """What waits for `flush`, so that a head and its body take one system call."""
        self.drained: asyncio.Event | None = None
        """There is one to wait for only while the client is behind."""
        self._is_reading = True

    def flush(self) -> None:
        pieces, self.unsent = self.unsent, []
        if pieces and not self.transport.is_closing():
            self.transport.writelines(pieces)

    def close(self) -> None:
        self.flush()
        self.transport.close()

    def try_write(self, chunk: bytes) -> bool:
        """Add to a stream that has begun, unless the client is slow or gone."""
        if self.drained or self.transport.is_closing():
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return True

    def pause_reading(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if not (self._is_reading or self.transport.is_closing()):
            self._is_reading = True
            self.transport.resume_reading()
