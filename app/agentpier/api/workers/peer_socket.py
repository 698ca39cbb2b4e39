"""Questions and answers between a worker and its parent, as lines of JSON on a socket pair."""

import asyncio
import socket
from contextlib import suppress
from itertools import count
from typing import Any

from msgspec import Struct, json

from agentpier.core.messages import Json
from agentpier.state.peers import Peers

_MAX_LINE_BYTES = 256 << 20


class _Line(Struct):
    id: int
    body: Any
    topic: str | None = None
    """None in an answer."""


class PeerSocket(Peers):
    """The process at the other end is the only peer. Once it has gone, nobody answers."""

    def __init__(self, end: socket.socket) -> None:
        super().__init__()
        self._end = end
        self._ids = count()
        self._asked: dict[int, asyncio.Future[list[object]]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._end, limit=_MAX_LINE_BYTES)
        self.listening = asyncio.create_task(self._listen(reader))
        """It ends when the other process does."""

    async def ask(self, topic: str, question: Json) -> list[object]:
        if self.listening.done():
            return []
        id = next(self._ids)
        answer: asyncio.Future[list[object]] = asyncio.get_running_loop().create_future()
        self._asked[id] = answer
        try:
            self._send(_Line(id, question, topic))
            return await answer
        finally:
            del self._asked[id]

    def tell(self, topic: str) -> None:
        self._send(_Line(next(self._ids), {}, topic))

    def _send(self, line: _Line) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.encode(line) + b"\n")

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    self._receive(json.decode(await reader.readuntil(), type=_Line))
        finally:
            self._writer.close()
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_result([])

    def _receive(self, line: _Line) -> None:
        if line.topic is not None:
            task = asyncio.create_task(self._answer(line.topic, line))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif (answer := self._asked.get(line.id)) and not answer.done():
            answer.set_result([line.body])

    async def _answer(self, topic: str, question: _Line) -> None:
        body = None
        try:
            body = await self.answerers[topic](question.body)
        finally:
            self._send(_Line(question.id, body))
