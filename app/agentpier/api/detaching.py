"""Hands a request's run over to the worker, or joins the run that it repeats, and follows it."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import Raw

from agentpier.api.call import Call
from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError, NotFound, StateUnavailable, Unavailable
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.formats.dialect import Encoder
from agentpier.formats.responses.client_answer import CompactionEncoder, ResponsesEncoder
from agentpier.formats.responses.detached_answer import ResponseSettings
from agentpier.runs.detached.checkpoints import first_entry
from agentpier.runs.detached.joining import Joining, request_digest
from agentpier.runs.detached.output import LogEntry, LogReader, Opening
from agentpier.runs.detached.replay import PartsReplay, Replay, ResponseReplay
from agentpier.runs.detached.worker import Worker
from agentpier.runs.lifecycle import Detaching, begin, end
from agentpier.runs.stored_responses import Turn
from agentpier.state.interface import Hold

T = TypeVar("T")

_LOOK_SECONDS = 5.0
"""News of a run wakes its viewers at once. This is for news that got lost."""
_RETRY_SECONDS = 0.25
_ACCEPTING_SECONDS = 0.5
"""How long a background request waits for its first model call, to be refused with a status."""


def worker_of(call: Call) -> Worker:
    assert call.engine.detached
    return call.engine.detached


class Handover:
    """A request that has been read."""

    def __init__(self, call: Call, run: Run, encoder: Encoder, turn: Turn | None) -> None:
        self._call = call
        self._run = run
        self._encoder = encoder
        self._turn = turn
        self._settings = None
        if isinstance(encoder, ResponsesEncoder):
            self._settings = ResponseSettings(
                Raw(encoder.settings),
                [*encoder.built_ins],
                run.is_detached,
                turn is not None,
                isinstance(encoder, CompactionEncoder),
            )

    async def running_original(self) -> str | None:
        return await (await self._joining()).running_original()

    async def following(self, detaching: Detaching) -> "Following":
        # A client that leaves must not interrupt the storing, or nobody would start the run.
        run_id = detaching.original or await asyncio.shield(self._start_or_join(detaching.slot))
        reader = worker_of(self._call).reader(run_id)
        if (opening := await opening_of(reader)) is None:
            raise _gone()
        is_stream = self._run.request.stream
        if opening.response:
            replay: Replay = ResponseReplay(run_id, opening, -1 if is_stream else math.inf)
        else:
            replay = PartsReplay(run_id, opening, self._encoder, is_stream=is_stream)
        replay.run.headers = self._run.headers
        return Following(self._call, reader, replay, opening)

    async def _start_or_join(self, slot: Hold | None) -> str:
        """The id of the run to follow. `slot` goes to a new run, or is given back."""
        call, run, engine = self._call, self._run, self._call.engine
        try:
            joining = await self._joining()
            if original := await joining.original():
                return original
            keep = joining.marks.seconds if self._turn is None else call.settings.response_ttl
            # A background request is answered at once, so its retries do not come late.
            is_needed = run.request.hints.idempotency_key or not run.is_detached
            marks = joining.marks if is_needed else None
            own = copy.copy(run)
            own.is_detached = own.is_recorded = True
            start = await call.translate(first_entry, own, call.key_digest, self._turn, keep, marks)
            opening = Opening(run.caller.name, run.started, run.request.model, self._settings)
            try:
                await worker_of(call).adopt(run, start, encode(LogEntry(opening)), slot)
            except AgentpierError as refusal:
                if not isinstance(refusal, StateUnavailable):  # It may be stored all the same.
                    await joining.withdraw()
                raise
            slot = None
            return run.id
        except AgentpierError as refusal:
            run.is_recorded = True
            begin(engine, run)
            end(engine, run, refusal)
            raise
        finally:
            if slot is not None:
                await engine.state.ledger.release(slot)

    async def _joining(self) -> Joining:
        call, run = self._call, self._run
        form = (call.scope["path"].rstrip("/"), self._settings)
        return Joining(
            call.engine.state, run, await call.translate(request_digest, run.request, form)
        )


class Following:
    """One viewer's way through a run's log, whose first entry has been read."""

    def __init__(self, call: Call, reader: LogReader, replay: Replay, opening: Opening) -> None:
        self.replay = replay
        self._is_background = bool(opening.response and opening.response.is_background)
        self._call = call
        self._reader = reader
        self._unsent = replay.frames([LogEntry(opening)])

    async def answer(self, send: Callable[[bytes], Awaitable[None]] | None) -> Answer:
        """Does for a viewer what `perform` would. A background request is answered at once."""
        if self._is_background:
            await self._until_accepted()
        if send or not self._is_background:
            async for frames in self.frames():
                if send and frames:
                    await send(frames)
            if error := self.replay.run.error:
                raise error
        return self.replay.answer

    async def catch_up(self) -> None:
        """Read all that there is so far."""
        await self._read()
        while not (self._reader.is_at_end or self._has_ended):
            await self._read()

    async def _until_accepted(self) -> None:
        """Raises the error of a run that fails before it has called any model."""
        run, deadline = self.replay.run, time.monotonic() + _ACCEPTING_SECONDS
        while not (run.provider or self._has_ended) and (left := deadline - time.monotonic()) > 0:
            await self._reader.wait(left)
            await self.catch_up()
        if run.outcome == "error" and run.error and not run.provider:
            raise run.error

    async def frames(self, seconds: float = _LOOK_SECONDS) -> AsyncIterator[bytes]:
        """Until the run ends, and at least every `seconds`, if need be with nothing."""
        call, worker = self._call, worker_of(self._call)
        while True:
            frames, self._unsent = self._unsent, b""
            yield frames
            if self._has_ended:
                return
            if worker.is_closed:
                raise Unavailable(
                    "The server is shutting down. The run goes on: ask for it again.",
                    code="server_overloaded",
                    retry_after=1,
                )
            await self._reader.wait(min(seconds, _LOOK_SECONDS))
            call.engine.runtime.keys.identify(call.key_digest)
            try:
                await self._read()
            except StateUnavailable:
                await asyncio.sleep(_RETRY_SECONDS)

    @property
    def _has_ended(self) -> bool:
        return self.replay.run.outcome != "running"

    async def _read(self) -> None:
        reader = self._reader
        is_here = worker_of(self._call).is_advancing(reader.run_id)
        if (entries := await reader.read()) is None:
            raise _gone()
        self._unsent += self.replay.frames(entries, is_live=is_here and reader.is_at_end)


async def opening_of(reader: LogReader) -> Opening | None:
    entries = await reader.read(1)
    return entries[0].opening if entries else None


async def join_before_admission(
    call: Call, read: Callable[[], Awaitable[T]], handover: Callable[[], Handover]
) -> Callable[[], Awaitable[T]]:
    """A resend must not be refused because the very run that it repeats has the key's slot.

    Unless this raises `Detaching`, the request is to be admitted as any other, with this `read`.
    """
    key, count = call.engine.runtime.keys.limits.get(call.caller.name), 0
    if key and key.max_concurrent:
        with suppress(StateUnavailable):
            count = await call.engine.state.detached.count(call.caller.name)
    if not count:
        return read
    outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    try:
        outcome.set_result(await read())
    except AgentpierError as error:
        outcome.set_exception(error)
    if not outcome.exception() and (original := await handover().running_original()):
        raise Detaching(None, original)
    return lambda: outcome


def _gone() -> NotFound:
    return NotFound("The run's output is no longer stored.", code="run_not_found")
