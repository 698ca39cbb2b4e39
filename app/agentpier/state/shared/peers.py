"""Questions to the other replicas, over publish and subscribe."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct, json

from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.state.peers import Peers
from agentpier.state.shared.client import (
    HEARTBEAT,
    PREFIX,
    Address,
    Client,
    Connection,
    Line,
    exchange,
)

log = logging.getLogger(__name__)

PATIENCE = 2.0
"""How long a replica that is subscribed but stuck can hold up an answer."""


class _Message(Struct):
    id: str
    sender: str
    body: Any
    topic: str | None = None
    """None in an answer."""


class SharedPeers(Peers):
    def __init__(self, address: Address, client: Client) -> None:
        super().__init__()
        self._client = client
        # Channels belong to the whole server, unlike keys, so they carry the database's number.
        self._everyone = f"{PREFIX}{address.database}:replicas"
        self.own_channel = f"{self._everyone}:{secrets.token_hex(8)}"
        self.notices = f"{PREFIX}{address.database}:notices"
        """A channel for plain texts that need no answer."""
        self.on_notice: Callable[[str | None], None] = lambda text: None
        """It gets None when some may have been missed."""
        self._asked: dict[str, asyncio.Queue[object]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.line = Line(address, self._listen)

    def check(self) -> None:
        self._client.line.check()
        self.line.check()

    async def ask(self, topic: str, question: Json) -> list[object]:
        self.check()
        message = _Message(secrets.token_hex(8), self.own_channel, question, topic)
        inbox = self._asked[message.id] = asyncio.Queue()
        answers: list[object] = []
        try:
            others = await self._client.call("PUBLISH", self._everyone, encode(message)) - 1
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    while len(answers) < others:
                        answers.append(await inbox.get())
            self.silent = max(others - len(answers), 0)
        finally:
            del self._asked[message.id]
        return [answer for answer in answers if answer is not None]

    async def aclose(self) -> None:
        await self.line.aclose()
        await asyncio.gather(*self._answering)

    async def _listen(self, connection: Connection) -> None:
        channels = (self.own_channel, self.notices, self._everyone)
        await connection.send_command("SUBSCRIBE", *channels)
        for _ in channels:
            await connection.read_response()
        self.line.ready()
        self.on_notice(None)
        while True:
            push = await connection.read_response(timeout=HEARTBEAT)
            push = push or await exchange(connection, "PING")
            if push[0] == b"message" and push[1] == self.notices.encode():
                self.on_notice(push[2].decode())
            elif push[0] == b"message":
                self._receive(json.decode(push[2], type=_Message))

    def _receive(self, message: _Message) -> None:
        if message.topic is None:
            if inbox := self._asked.get(message.id):
                inbox.put_nowait(message.body)
        elif message.sender != self.own_channel:
            task = asyncio.create_task(self._answer(message.topic, message))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _answer(self, topic: str, question: _Message) -> None:
        body = None
        try:
            if answerer := self.answerers.get(topic):  # A newer version may ask other things.
                body = await answerer(question.body)
        except Exception:
            log.exception("Another replica's question about `%s` went unanswered.", topic)
        with suppress(StateUnavailable):
            answer = encode(_Message(question.id, self.own_channel, body))
            await self._client.call("PUBLISH", question.sender, answer)
