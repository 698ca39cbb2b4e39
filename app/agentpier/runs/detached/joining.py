"""Finds the detached run that a request repeats, so that the request joins it and starts none.

Each run leaves a *mark* under its `Idempotency-Key`, or else under its words. A run that cannot be
joined stays marked, and the mark of the run that follows it is named after it. So of several
requests at once, exactly one starts a run.
"""

import asyncio
import hashlib
import math
import time

from msgspec import Struct, json
from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest, ResendRefused
from agentpier.core.request import Hints, Request
from agentpier.core.run import Run
from agentpier.formats.codec import encode
from agentpier.runs.detached.checkpoints import Marks
from agentpier.runs.detached.output import Ending, read_entry, value_name
from agentpier.runs.resends import (
    KEYED_MARK_SECONDS,
    MARK_SECONDS,
    OVERTAKEN_SECONDS,
    refusal_key,
)
from agentpier.state.interface import State, Values

_STORING_SECONDS = 4.0
"""A run that is not in the store this long after its mark will never be."""
_POLL_SECONDS = 0.02
_SLACK_SECONDS = 60.0
"""Marks are not written again to gain less than this, so most runs write theirs once."""


class _Mark(Struct):
    run_id: str
    words: str
    time: float
    is_ahead_of_original: bool = False


def request_digest(request: Request, form: object) -> str:
    """The same for two requests that ask the same. `form` is all else that shapes the answer."""
    hints = request.hints
    kept = Hints(
        conversation_id=hints.conversation_id, user=hints.user, server_tools=hints.server_tools
    )
    asked = json.encode([form, replace(request, hints=kept)], order="deterministic")
    return hashlib.sha256(asked).hexdigest()


class Joining:
    def __init__(self, state: State, run: Run, words: str) -> None:
        self._state = state
        self._run = run
        self._hints = hints = run.request.hints
        self._words = words
        identity = encode([run.caller.name, hints.idempotency_key, hints.idempotency_key or words])
        self.marks = Marks(
            [f"started:{hashlib.sha256(identity).hexdigest()}:detached"],
            KEYED_MARK_SECONDS if hints.idempotency_key else MARK_SECONDS,
        )

    @property
    def _name(self) -> str:
        return self.marks.names[-1]

    async def running_original(self) -> str | None:
        """Only looks. The retry of a request that was refused is not the retry of a running one."""
        run_id = None if await self._refused_at() else await self._follow_marks(may_mark=False)
        return run_id if run_id and await self._is_stored(run_id) else None

    async def original(self) -> str | None:
        """The run to join. If there is none, this request's own run has been marked."""
        hints, values = self._hints, self._state.values
        if hints.idempotency_key:
            return await self._follow_marks(may_mark=True)
        if hints.is_resend:
            return await self._follow_marks(may_mark=True, refused_at=await self._refused_at())
        mark = await self._mark()
        is_recent = (
            mark and mark.is_ahead_of_original and time.time() < mark.time + OVERTAKEN_SECONDS
        )
        run_id = mark.run_id if mark and is_recent and await self._is_stored(mark.run_id) else None
        own = encode(_Mark(run_id or self._run.id, self._words, time.time()))
        await values.put_durably(self._name, own, self.marks.seconds, self._run.caller.name)
        return run_id

    async def withdraw(self) -> None:
        """For a run that was marked, and then refused."""
        await self._state.values.delete(self._name)

    async def _follow_marks(self, *, may_mark: bool, refused_at: float | None = None) -> str | None:
        values, caller, names = self._state.values, self._run.caller, self.marks.names
        del names[1:]
        while True:
            if (mark := await self._mark()) is None:
                if not may_mark:
                    return None
                is_ahead = self._hints.is_resend and refused_at is None
                own = encode(_Mark(self._run.id, self._words, time.time(), is_ahead))
                if await values.claim(self._name, own, self.marks.seconds, caller.name):
                    if refused_at and self._hints.body_digest:  # It excuses one retry only.
                        await values.delete(refusal_key(caller, self._hints.body_digest))
                    return None
                await asyncio.sleep(_POLL_SECONDS)
            elif await self._can_join(mark, refused_at):
                if mark.words != self._words:
                    raise InvalidRequest(
                        "This `Idempotency-Key` was used for another request. Give each request "
                        "a key of its own.",
                        status=422,
                        code="idempotency_key_reused",
                    )
                return mark.run_id
            else:
                names.append(f"{names[0]}:{mark.run_id}")

    async def _can_join(self, mark: _Mark, refused_at: float | None) -> bool:
        while not await self._is_stored(mark.run_id):
            if ending := await self._ending(mark.run_id):
                if refused_at and refused_at > mark.time + (ending.seconds or 0):
                    return False  # This repeats a later request, which never became a run.
                return ending.outcome != "error" or ending.tool_has_started
            if (past := await self._state.history.get(mark.run_id)) and past.get("iterations"):
                if refused_at and refused_at > mark.time:
                    return False
                raise ResendRefused(
                    f"This is a resend of {mark.run_id}, whose answer is no longer stored. To run "
                    "it again on purpose, send it as a new request."
                )
            if time.time() > mark.time + _STORING_SECONDS:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True

    async def _mark(self) -> _Mark | None:
        (data,) = await self._state.values.get([self._name])
        return json.decode(data, type=_Mark) if data else None

    async def _is_stored(self, run_id: str) -> bool:
        return await self._state.detached.read(run_id, "output", 0, 1) is not None

    async def _ending(self, run_id: str) -> Ending | None:
        (log,) = await self._state.values.get([value_name(run_id)])
        return read_entry(log.rpartition(b"\n")[2]).ending if log else None

    async def _refused_at(self) -> float | None:
        if self._hints.idempotency_key or not (digest := self._hints.body_digest):
            return None
        (moment,) = await self._state.values.get([refusal_key(self._run.caller, digest)])
        return float(moment) if moment else None


class MarkKeeper:
    """A run can outlast its marks, and a resend would then start its tools a second time."""

    def __init__(self, values: Values, run: Run, marks: Marks | None) -> None:
        self._values = values
        self._run = run
        self._marks = marks
        # An earlier stint may have prolonged them for a wait that has ended early.
        self._counted_from = -math.inf if run.events else run.started

    async def prolong(self, until: float | None = None) -> None:
        """Count the marks' time from now, or from the end of a wait."""
        now, marks = time.time(), self._marks
        until = max(until or now, now)
        if marks is None or abs(until - self._counted_from) < _SLACK_SECONDS:
            return
        found = await self._values.get(marks.names)
        # A later request that asks the same may have taken the name.
        if found[-1] and json.decode(found[-1], type=_Mark).run_id == self._run.id:
            seconds = until - now + marks.seconds
            for name, mark in zip(marks.names, found, strict=True):
                if mark:
                    await self._values.put_durably(name, mark, seconds, self._run.caller.name)
        self._counted_from = until
