"""Sends a response's head together with the start of its body: a write is a tenth of a request."""

import asyncio
from typing import Any


class Cork:
    """Stands in for the transport of one response, whose first write is its head."""

    __slots__ = ("_head", "_transport", "write")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.write = self._hold

    def __getattr__(self, name: str) -> Any:
        self._release()
        return getattr(self._transport, name)

    def _hold(self, data: bytes) -> None:
        self._head, self.write = data, self._release
        asyncio.get_running_loop().call_soon(self._release)

    def _release(self, data: bytes = b"") -> None:
        if self._head:
            head, self._head, self.write = self._head, b"", self._transport.write
            if not self._transport.is_closing():
                self._transport.writelines((head, data))
