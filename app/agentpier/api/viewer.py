"""An HTTP response as the viewer of a run: it shows the answer, and tells when the client left."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from agentpier.api.call import RETRY_COUNT, TRY_WRITE, Call
from agentpier.api.detaching import Handover, join_before_admission
from agentpier.core.answer import Answer
from agentpier.core.errors import (
    AgentpierError,
    ContextOverflow,
    InvalidRequest,
    RunAborted,
    as_error,
)
from agentpier.core.messages import Json
from agentpier.core.parts import WRITTEN, Part
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.dialect import Encoder
from agentpier.formats.framing import PING
from agentpier.runs.chat import Chat
from agentpier.runs.lifecycle import Detaching, perform
from agentpier.runs.resends import forbid_resend, note_refusal
from agentpier.runs.stored_responses import Turn

_WATCH_AFTER_SECONDS = 0.05
"""A run that ends sooner never pays for the task that watches its client."""
STREAM_HEADERS = [
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Viewer:
    """Use it as a context manager, which ends its watch on the client."""

    ping = PING
    stream_type = b"text/event-stream; charset=utf-8"
    may_detach = True
    turn: Turn | None = None
    """What is to be stored with the response, if the run is detached."""
    encoder: Encoder
    _leaving: asyncio.Timeout | None = None
    """Ends the following of a detached run, which itself goes on."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._is_stream = self._is_committed = False
        self._try_write: Callable[[bytes], bool] | None = None
        self._watcher: asyncio.Task[None] | None = None
        unread = Request(messages=[], model="", hints=call.hints())
        self.run = call.run = Run(unread, call.caller, call.engine.bus.publish)

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self._call.engine.countdowns.cancel(_WATCH_AFTER_SECONDS, self._watch)
        if self._watcher is not None:
            self._watcher.cancel()
            self._watcher = None

    def begin(self, request: Request) -> None:
        """The body has been read, and this is what it asks for."""
        request.hints, self.run.request = self.run.request.hints, request
        if request.hints.is_resend:
            request.hints = replace(request.hints, body_digest=self._call.digest())
        # What a body holds grows with its values, and so does the work of translating it.
        request.has_large_body = self._call.held > 5 * LARGE_BYTES
        self._last_sent = time.monotonic()
        self._call.engine.countdowns.start(_WATCH_AFTER_SECONDS, self._watch)

    def name_from(self, body: Json) -> None:
        """A malformed request can still be found in history by its model and its user."""
        request, model, user = self.run.request, body.get("model"), body.get("user")
        request.model = model if isinstance(model, str) else ""
        request.params = {"user": user} if isinstance(user, str) else {}

    def chat(self, request: Request, encoder: Encoder) -> Chat:
        self.begin(request)
        self.encoder, self._is_stream = encoder, request.stream
        return Chat(self._write if request.stream else None, self._call.engine.countdowns)

    async def answer(
        self,
        read: Callable[[], Awaitable[Chat]],
        before_end: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Run a chat and send its answer. `before_end` is awaited ahead of the last bytes.

        An error is raised if its status can still be sent, and otherwise ends the stream.
        """
        call, run = self._call, self.run
        try:
            with self:
                try:
                    if run.request.hints.is_resend or run.request.hints.idempotency_key:
                        read = await join_before_admission(call, read, self._handover)
                    answer = await perform(call.engine, run, read, self.may_detach)
                except Detaching as detaching:
                    answer, run = await self._follow(detaching), self.run
            await run.next_step()
            if not self._is_stream:
                body = self.encoder.whole(run, answer)
            if before_end is not None:
                await before_end()
            if self._is_stream:
                body = self.encoder.end(run)
            if len(body) > LARGE_BYTES:
                self._hold_ending(body)
        except Exception as error:
            if not (self._is_committed or self._needs_frame(error)):
                await self._note_refusal(error)
                raise
            await self._send(self._error_frames(as_error(error)), is_last=True)
        else:
            if self._is_stream:
                await self._send(body, is_last=True)
            else:
                await call.respond(body)

    def _handover(self) -> Handover:
        return Handover(self._call, self.run, self.encoder, self.turn)

    async def _follow(self, detaching: Detaching) -> Answer:
        """From here on the run and the encoder are those of a replay of the run's log."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._leaving:
                following = await self._handover().following(detaching)
                self.run = self._call.run = following.replay.run
                self.encoder = following.replay.encoder
                return await following.answer(self._send if self._is_stream else None)
        raise RunAborted("The client went away.")

    def _hold_ending(self, body: bytes) -> None:
        try:
            self._call.hold_answer(len(body))
        except AgentpierError as refusal:
            if self.run.tool_has_started:
                forbid_resend(refusal)
            raise

    def _error_frames(self, error: AgentpierError) -> bytes:
        """The first says what went wrong. More may repeat the answer so far, if there is room."""
        frames = self.encoder.error(self.run, error)
        try:
            if len(frames) > LARGE_BYTES:
                self._call.hold_answer(len(frames))
        except AgentpierError:
            return b"".join(frames.partition(b"\n\n")[:2])
        return frames

    def _needs_frame(self, error: Exception) -> bool:
        """Codex knows an overflow only inside a stream. To it, any 400 is a bad request."""
        headers = self._call.headers
        client = f"{headers.get('originator')} {headers.get('user-agent')}".lower()
        return self._is_stream and isinstance(error, ContextOverflow) and "codex" in client

    async def _note_refusal(self, error: Exception) -> None:
        """The retry of an original that never reached a model repeats nothing, so may run."""
        call = self._call
        is_retried = isinstance(error, AgentpierError) and error.status in (429, 503)
        if is_retried and not self.run.iterations and call.headers.get(RETRY_COUNT) == "0":
            await call.read_if_at_hand()
            if digest := call.digest():
                await note_refusal(call.engine.state.values, call.caller, digest)

    def _write(self, parts: list[Part]) -> Awaitable[None]:
        if not (frames := self.encoder.frames(self.run, parts)) and self._is_committed:
            return WRITTEN
        self._last_sent = time.monotonic()
        if len(frames) > LARGE_BYTES:
            self._call.hold_answer(len(frames))
            return self._send(frames)
        try_write = self._try_write
        return WRITTEN if try_write is not None and try_write(frames) else self._send(frames)

    async def _send(self, frames: bytes, *, is_last: bool = False) -> None:
        call = self._call
        if is_first := not self._is_committed:
            self._is_committed = True
            headers = [(b"content-type", self.stream_type), *STREAM_HEADERS, *call.run_headers()]
            await call.send({"type": "http.response.start", "status": 200, "headers": headers})
        self._last_sent = time.monotonic()
        if len(frames) > LARGE_BYTES:
            await call.send_large(frames, is_last=is_last)
        else:
            message = {"type": "http.response.body", "body": frames, "more_body": not is_last}
            await call.send(message)
        if is_first:
            self._try_write = call.scope.get(TRY_WRITE)

    def _watch(self) -> None:
        self._watcher = asyncio.create_task(self._ping_until_disconnect())

    async def _ping_until_disconnect(self) -> None:
        engine = self._call.engine
        interval = engine.runtime.setup.settings.ping_interval
        while True:
            due = self._last_sent + interval - time.monotonic() if self._is_stream else None
            if due is not None and due <= 0:
                await self._send(self.ping)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(due):
                    if (await self._call.receive())["type"] == "http.disconnect":
                        break
        if self._leaving:
            self._leaving.reschedule(0)
        else:
            engine.active.abort(self.run.id, RunAborted("The client went away."))


def answer(
    call: Call, decode: Callable[[Json, Mapping[str, str]], tuple[Request, Encoder]]
) -> Awaitable[None]:
    """Answer a chat in the dialect that `decode` reads."""
    viewer = Viewer(call)

    async def read() -> Chat:
        body = await call.json()
        try:
            request, encoder = await call.translate(decode, body, call.headers)
            return viewer.chat(request, encoder)
        except InvalidRequest:
            viewer.name_from(body)
            raise

    return viewer.answer(read)
