"""The load generator: plain sockets on one thread, so that it adds little to what it measures."""

import select
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import httptools

from benchmarks.processes import LOOPBACK, BenchmarkError

CONNECTIONS = 32
_MAX_CONNECTIONS = 512
_STAGGER_SECONDS = 0.0013
"""Between first requests. Streams that began together would share their wake-ups."""
_SILENCE_SECONDS = 60


@dataclass(slots=True)
class Answer:
    sent: float
    ended: float = 0
    status: int = 0
    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    """The body, with the time at which each piece arrived."""

    @property
    def body(self) -> bytes:
        return b"".join([piece for _, piece in self.pieces])

    @property
    def seconds(self) -> float:
        return self.ended - self.sent


@dataclass(frozen=True)
class Call:
    """A request as it goes on the socket, and a cheap test that every answer must pass."""

    port: int
    message: bytes
    is_right: Callable[[bytes], bool]


def http_message(
    method: str, port: int, path: str, headers: Mapping[str, str], body: bytes = b""
) -> bytes:
    fields = {"host": f"{LOOPBACK}:{port}", "content-length": len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def once(call: Call) -> Answer:
    return repeat(call, 1)[0]


def repeat(call: Call, times: int) -> list[Answer]:
    with Pool(call, 1) as pool:
        return [pool.ask() for _ in range(times)]


def closed_loop(call: Call, seconds: float, connections: int = CONNECTIONS) -> list[Answer]:
    """Each connection asks again as soon as it is answered, and at least once."""
    with Pool(call, connections) as pool:
        end = time.monotonic() + seconds
        while pool.idle:
            pool.send()
            if pool.idle:
                time.sleep(_STAGGER_SECONDS)
        while pool.busy:
            pool.receive()
            while pool.idle and time.monotonic() < end:
                pool.send()
        return pool.answers


def open_loop(call: Call, seconds: float, rate: float) -> list[Answer]:
    """Requests leave on schedule whatever became of the earlier ones, so a stall counts in full."""
    with Pool(call, CONNECTIONS) as pool:
        start = time.monotonic() + 0.05  # The server first accepts the connections.
        for number in range(max(1, round(seconds * rate))):
            while (wait := start + number / rate - time.monotonic()) > 0:
                pool.receive(wait)
            pool.send()
        while pool.busy:
            pool.receive()
        return pool.answers


class Pool:
    """Connections that all make one call. A wrong answer raises."""

    def __init__(self, call: Call, size: int) -> None:
        self._call = call
        self._poll = select.epoll()
        self._connections: dict[int, _Connection] = {}
        self.answers: list[Answer] = []
        self.idle = [self._connect() for _ in range(size)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.socket.close()
        self._poll.close()

    @property
    def busy(self) -> int:
        return len(self._connections) - len(self.idle)

    def ask(self) -> Answer:
        self.send()
        while self.busy:
            self.receive()
        return self.answers[-1]

    def send(self) -> None:
        connection = self.idle.pop() if self.idle else self._connect()
        connection.answer = Answer(sent=time.monotonic())
        connection.socket.sendall(self._call.message)

    def receive(self, wait: float | None = None) -> None:
        # epoll's own timeout is in whole milliseconds, too coarse for 1,000 requests a second.
        if wait is not None and not select.select([self._poll], [], [], wait)[0]:
            return
        events = self._poll.poll(_SILENCE_SECONDS)
        if not events:
            raise BenchmarkError(f"No answer for {_SILENCE_SECONDS} s.")
        for descriptor, _ in events:
            self._read(self._connections[descriptor])

    def _connect(self) -> "_Connection":
        if len(self._connections) >= _MAX_CONNECTIONS:
            raise BenchmarkError(f"It fell {_MAX_CONNECTIONS} requests behind.")
        connection = _Connection(self._call.port)
        self._connections[connection.socket.fileno()] = connection
        self._poll.register(connection.socket, select.EPOLLIN)
        return connection

    def _read(self, connection: "_Connection") -> None:
        data = connection.socket.recv(65536)
        if not data:
            if connection not in self.idle:
                raise BenchmarkError("A connection was closed in the middle of an answer.")
            self.idle.remove(connection)
            del self._connections[connection.socket.fileno()]
            connection.socket.close()
            return
        connection.parser.feed_data(data)
        answer = connection.answer
        if answer.ended:
            if answer.status != 200 or not self._call.is_right(answer.body):
                raise BenchmarkError(f"A wrong answer ({answer.status}): {answer.body[:300]!r}")
            self.answers.append(answer)
            self.idle.append(connection)


class _Connection:
    answer: Answer

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((LOOPBACK, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)

    def on_body(self, body: bytes) -> None:
        self.answer.pieces.append((time.monotonic(), body))

    def on_message_complete(self) -> None:
        self.answer.status = self.parser.get_status_code()
        self.answer.ended = time.monotonic()
