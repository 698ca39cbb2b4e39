"""Readers of `/events` that keep up, and count the runs that they saw end."""

import socket
import threading
from typing import Self

from benchmarks.load import http_message
from benchmarks.processes import LOOPBACK, BenchmarkError
from benchmarks.work import AUTHORIZATION

_LAST_EVENT = b"event: agent.conversation.end\n"


class Subscriber:
    def __init__(self, port: int) -> None:
        self.runs = 0
        self._socket = socket.create_connection((LOOPBACK, port))
        self._socket.sendall(http_message("GET", port, "/events", AUTHORIZATION))
        if not (head := self._socket.recv(4096)).startswith(b"HTTP/1.1 200"):
            raise BenchmarkError(f"/events was refused: {head[:300]!r}")
        self._reader = threading.Thread(target=self._read)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.shutdown(socket.SHUT_RD)
        self._reader.join()
        self._socket.close()

    def _read(self) -> None:
        tail = b""
        while data := self._socket.recv(1 << 18):
            data = tail + data
            self.runs += data.count(_LAST_EVENT)
            tail = data[1 - len(_LAST_EVENT) :]
