"""A scripted provider on a loopback socket. Each subclass enforces one real provider's rules."""

import asyncio
import json
import random
from collections import deque
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

KEY = "made-up-provider-key-0123456789"


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    """An answer in no particular format, so that one script serves every wire."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = None
    """`length` or `content_filter`; otherwise it follows from `calls`."""
    input_tokens: int = 10
    output_tokens: int = 5
    cached_tokens: int = 0
    after: asyncio.Event | None = None
    """It is held back until this is set."""
    wait: float = 0
    """Seconds before the status line."""
    pace: float = 0
    """Seconds between frames."""
    cut_after: int | None = None
    """End the stream cleanly after this many frames."""
    hold_after: int | None = None
    """Send this many frames at once. It is the rest that waits for `after`, or for good."""


@dataclass
class Raw:
    """Exact bytes. With `seed`, they arrive split at random places."""

    body: bytes | str | dict
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    seed: int | None = None


@dataclass
class Failure:
    """An HTTP error in the provider's own envelope."""

    status: int
    message: str = "It went wrong."
    headers: dict = field(default_factory=dict)


class Refused(Exception):
    """Raised by a fake for a request that the real provider would refuse."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def split_randomly(data, seed):
    rng, position = random.Random(seed), 0
    while position < len(data):
        size = rng.choice((1, 2, 7, 60, 900))
        yield data[position : position + size]
        position += size


def words(text):
    """`text` in the pieces that a stream delivers."""
    first, *rest = text.split(" ")
    return [piece for piece in (first, *(f" {word}" for word in rest)) if piece]


def sse(data, event=None):
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


class FakeUpstream:
    """Use as an async context manager, and give it steps with `script`.

    A step is a `Reply`, a `Raw`, a `Failure`, or a function from the request body to one.
    """

    stream_type = "text/event-stream"

    def __init__(self, key=KEY, ssl_context=None):
        self.key = key
        self.requests = []
        self.headers = []
        self.refusals = []
        self.default = None
        """The step for when the script has run out. Without one, that fails the test."""
        self.abandoned = asyncio.Event()
        """Set when the gateway hangs up on an answer."""
        self._steps = deque()
        self._unexpected = 0
        self._numbers = count(1)
        self._ssl_context = ssl_context

    def routes(self):
        """aiohttp routes. Those for model calls use `self.answer` as their handler."""
        raise NotImplementedError

    def check(self, request, body):
        """Raise `Refused` wherever the real provider would answer with an error."""
        raise NotImplementedError

    def whole(self, reply, body):
        raise NotImplementedError

    def frames(self, reply, body):
        raise NotImplementedError

    def envelope(self, status, message):
        return {"error": {"message": message}}

    def is_stream(self, request, body):
        return bool(body.get("stream"))

    def script(self, *steps):
        self._steps.extend(steps)

    def number(self):
        return next(self._numbers)

    @property
    def last(self):
        return self.requests[-1]

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl_context).start()
        scheme = "https" if self._ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, kind, *_):
        await self._runner.cleanup()
        assert kind or not self._unexpected, "the upstream got a request that no step expected"

    async def answer(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            self.check(request, body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return self._fail(Failure(refusal.status, str(refusal)))
        step = self._steps.popleft() if self._steps else self.default
        step = step(body) if callable(step) else step
        if step is None:
            self._unexpected += 1
            step = Failure(400, "The script has no step left.")
        if isinstance(step, Failure):
            return self._fail(step)
        try:
            return await self._play(step, request, body)
        except (asyncio.CancelledError, ConnectionError):
            self.abandoned.set()
            raise asyncio.CancelledError from None

    def _fail(self, failure):
        envelope = self.envelope(failure.status, failure.message)
        return web.json_response(envelope, status=failure.status, headers=failure.headers)

    async def _play(self, step, request, body):
        if isinstance(step, Raw):
            if isinstance(step.body, dict):
                return web.json_response(step.body, status=step.status, headers=step.headers)
            data = step.body.encode() if isinstance(step.body, str) else step.body
            pieces = [data] if step.seed is None else split_randomly(data, step.seed)
            headers = {"content-type": step.content_type, **step.headers}
            return await _stream(request, pieces, step.status, headers, 0)
        if step.after and step.hold_after is None:
            await step.after.wait()
        await asyncio.sleep(step.wait)
        if not self.is_stream(request, body):
            return web.json_response(self.whole(step, body))
        frames = list(self.frames(step, body))[: step.cut_after]
        if step.hold_after is not None:
            frames.insert(step.hold_after, step.after or asyncio.Event())
        return await _stream(request, frames, 200, {"content-type": self.stream_type}, step.pace)


async def _stream(request, pieces, status, headers, pace):
    response = web.StreamResponse(status=status, headers=headers)
    await response.prepare(request)
    for piece in pieces:
        await (piece.wait() if isinstance(piece, asyncio.Event) else response.write(piece))
        await asyncio.sleep(pace)
    return response
