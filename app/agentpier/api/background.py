"""Reading, streaming, cancelling and deleting the response of a detached run."""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi.responses import StreamingResponse

from agentpier.api.call import Call
from agentpier.api.detaching import Following, opening_of, worker_of
from agentpier.api.viewer import STREAM_HEADERS, Viewer
from agentpier.core.errors import AgentpierError, Conflict, InvalidRequest
from agentpier.core.threads import in_thread_if
from agentpier.runs.detached.checkpoints import read_start
from agentpier.runs.detached.output import value_name
from agentpier.runs.detached.replay import ResponseReplay
from agentpier.runs.stored_responses import Turn

_ID = re.compile(r"resp_([0-9a-f]{24})")
_CANCELLING_SECONDS = 10.0


class DetachedResponse:
    def __init__(self, call: Call, following: Following, replay: ResponseReplay) -> None:
        self._call = call
        self._following = following
        self._replay = replay
        self._run = replay.run

    @classmethod
    async def find(
        cls, call: Call, id: object, starting_after: float = math.inf
    ) -> "DetachedResponse | None":
        """Only the key that made a response finds it, as with any stored one."""
        if not (match := _ID.fullmatch(str(id))):
            return None
        reader = worker_of(call).reader(f"run_{match[1]}")
        opening = await opening_of(reader)
        if not (opening and opening.response and opening.response.is_stored):
            return None
        if opening.key != call.caller.name:
            return None
        replay = ResponseReplay(reader.run_id, opening, starting_after)
        return cls(call, Following(call, reader, replay, opening), replay)

    async def current(self) -> bytes:
        await self._following.catch_up()
        return self._replay.response()

    async def turn(self) -> Turn | None:
        """What it was asked, while it is unfinished."""
        entries = await self._call.engine.state.detached.read(self._run.id, "checkpoints", 0, 1)
        if not entries:
            return None
        self._call.bring_in(len(entries[0]))
        return (await self._call.translate(read_start, entries[0])).turn

    def stream(self) -> StreamingResponse:
        headers = {name.decode(): value.decode() for name, value in STREAM_HEADERS}
        headers["x-agentpier-run-id"] = self._run.id
        return StreamingResponse(self._events(), headers=headers, media_type="text/event-stream")

    async def cancel(self) -> None:
        """Returns once the run has ended, which one that had ended before has at once."""
        await worker_of(self._call).cancel(self._run.id, self._call.caller.name)
        try:
            async with asyncio.timeout(_CANCELLING_SECONDS):
                async for _ in self._following.frames():
                    pass
        except TimeoutError:
            raise Conflict(
                "The response is being cancelled, and has not ended yet. Try again shortly.",
                code="response_in_progress",
                retry_after=1,
            ) from None

    async def delete(self) -> None:
        await self.cancel()
        await self._call.engine.state.values.delete(value_name(self._run.id))

    async def _events(self) -> AsyncIterator[bytes]:
        """If this viewer fails, its stream just ends, and the client can ask for the rest."""
        encoder, run = self._replay.encoder, self._run
        with suppress(AgentpierError):
            async for frames in self._following.frames(self._call.settings.ping_interval):
                yield frames or Viewer.ping
            if run.error:
                yield encoder.error(run, run.error)
            else:
                yield await in_thread_if(encoder.is_long, encoder.end, run)


async def refuse_unfinished(call: Call, previous_id: object) -> None:
    if (previous := await DetachedResponse.find(call, previous_id)) and await previous.turn():
        raise InvalidRequest(
            f"The response `{previous_id}` has not ended yet. Wait for it, or cancel it, and then "
            "continue from it.",
            param="previous_response_id",
            code="response_in_progress",
        )
