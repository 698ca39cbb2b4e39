"""Carries one run's answer to an HTTP client, and watches for that client to leave."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agentpier.api.call import Call, encode_headers
from agentpier.core.answer import Answer
from agentpier.core.context import Runner
from agentpier.core.errors import AgentpierError, RunAborted
from agentpier.core.parts import Part
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.formats.dialect import Encoder
from agentpier.formats.framing import PING
from agentpier.runs.lifecycle import as_error

_WATCH_AFTER_SECONDS = 0.05
"""A run that ends sooner never pays for the task that watches its client."""
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def answer(
    call: Call,
    request: Request,
    encoder: Encoder,
    before_end: Callable[[Run], Awaitable[None]] | None = None,
) -> None:
    """Run a request and send its answer. `before_end` is awaited ahead of the last bytes.

    An error is raised if its status can still be sent, and otherwise ends the stream.
    """
    request.hints = call.hints
    viewer = Viewer(call, encoder if request.stream else None)
    try:
        run = await viewer.carry(request)
        if not request.stream:
            body = encoder.whole(run, viewer.answer)
        if before_end is not None:
            await before_end(run)
    except Exception as error:
        if not viewer.is_committed:
            raise
        await viewer.push(encoder.error(viewer.run, as_error(error)), is_last=True)
    else:
        if request.stream:
            await viewer.push(encoder.end(run), is_last=True)
        else:
            await call.respond(body, headers=encode_headers(run_headers(run)))


def run_headers(run: Run) -> dict[str, str]:
    headers = {"x-agentpier-run-id": run.id, "x-agentpier-runner-source": run.source}
    if run.provider and run.model:
        headers["x-agentpier-provider"] = run.provider
        headers["x-agentpier-model"] = run.model
    if run.dropped:
        headers["x-agentpier-dropped-params"] = ", ".join(sorted(run.dropped))
    return headers | run.headers


class Viewer:
    """A run's `Output`. With an encoder it streams; without, it collects."""

    run: Run

    def __init__(self, call: Call, encoder: Encoder | None = None) -> None:
        self.answer = Answer()
        self.is_committed = False
        self._call = call
        self._encoder = encoder
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._last_sent = time.monotonic()

    async def carry(self, request: Request, runner: Runner | None = None) -> Run:
        try:
            return await self._call.engine.run(request, self._call.caller, self, runner)
        except AgentpierError as error:
            if self._watcher is not None:
                error.headers = run_headers(self.run) | error.headers
            raise
        finally:
            if self._watcher is not None:
                self._watcher.cancel()

    def open(self, run: Run) -> None:
        self.run = run
        self._watcher = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._watch)

    async def write(self, parts: list[Part]) -> None:
        if self._encoder is None:
            self.answer.add(parts)
        else:
            await self.push(self._encoder.frames(self.run, parts))

    async def push(self, frames: bytes, *, is_last: bool = False) -> None:
        send = self._call.send
        if not self.is_committed:
            self.is_committed = True
            headers = _STREAM_HEADERS + encode_headers(run_headers(self.run))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        if frames or is_last:
            self._last_sent = time.monotonic()
            await send({"type": "http.response.body", "body": frames, "more_body": not is_last})

    def _watch(self) -> None:
        self._watcher = asyncio.create_task(self._ping_until_disconnect())

    async def _ping_until_disconnect(self) -> None:
        engine = self._call.engine
        interval = engine.runtime.setup.settings.ping_interval
        while True:
            due = self._last_sent + interval - time.monotonic() if self._encoder else None
            if due is not None and due <= 0:
                await self.push(PING)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(due):
                    if (await self._call.receive())["type"] == "http.disconnect":
                        break
        engine.active.abort(self.run.id, RunAborted("The client went away."))
