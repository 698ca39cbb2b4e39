"""Makes sure that an SDK's automatic retry never runs a server tool a second time.

An SDK numbers its retries, but does not say which request they repeat. So requests with the same
words are taken in *rounds*. A round is an original, its retries and any twin that overlaps them,
and the first of these to reach a tool leaves the round's *mark*. A retry runs no tool in a marked
round, and an original runs none if a retry made the mark while it was under way. An original that
arrives after the marked round has ended begins a new one.
"""

import asyncio
import hashlib
import math
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from agentpier.core.errors import AgentpierError, ResendRefused, StateUnavailable
from agentpier.core.request import Caller
from agentpier.core.run import Run
from agentpier.core.threads import in_thread_if
from agentpier.formats.codec import encode
from agentpier.runs.recognition import is_large
from agentpier.state.interface import Values

MARK_SECONDS = 3600
KEYED_MARK_SECONDS = 24 * 3600
BACKOFF_SECONDS = 10
"""The SDKs wait at most 8 s before they retry a request that they have given up on."""
OVERTAKEN_SECONDS = 30
"""How long an original is still expected when its retry has arrived first."""
_REFUSAL_SECONDS = 300
_BY_RETRY = b", a retry"


class _Round(Struct):
    """Without this record a request is in the first round, which has no name."""

    name: str = ""
    original_expected_until: float = 0
    ended: float = math.inf
    next_name: str = ""


_read_round = msgspec.msgpack.Decoder(_Round).decode


class ResendGuard:
    """One run's part in its round. With an `Idempotency-Key` there is only ever one round."""

    def __init__(self, values: Values, run: Run) -> None:
        self._values = values
        self._run = run
        self._hints = run.request.hints
        self._words = self._scope = ""
        self._round: _Round | None = None
        self._earlier_mark: bytes | None = None
        self._marking = asyncio.Lock()

    async def admit(self) -> None:
        hints = self._hints
        self._words = await in_thread_if(is_large(self._run.request.messages), self._digest)
        if hints.idempotency_key:
            self._round = _Round()
            if mark := await self._mark_of(self._round):
                raise _repeated(mark)
            return
        if hints.conversation_id:
            self._scope = f":{hashlib.sha256(hints.conversation_id.encode()).hexdigest()[:16]}"
        if hints.is_resend:
            await self._join_as_retry()
        else:
            with suppress(StateUnavailable):  # The model may want no tool.
                await self._join_as_original()

    async def before_tool(self) -> None:
        run, hints, values = self._run, self._hints, self._values
        async with self._marking:
            if run.tool_has_started:
                return
            key = self._mark_key(self._round or await self._join_as_original())
            ttl = KEYED_MARK_SECONDS if hints.idempotency_key else MARK_SECONDS
            mark = run.id.encode() + (_BY_RETRY if hints.is_resend else b"")
            if self._earlier_mark:
                await values.put_durably(key, self._earlier_mark, ttl, run.caller.name)
            elif not await values.claim(key, mark, ttl, run.caller.name):
                taken = await self._winner(key)
                if hints.is_resend or hints.idempotency_key:
                    raise _repeated(taken)
                if taken.endswith(_BY_RETRY):
                    raise _overtaken()
            run.tool_has_started = True

    async def close(self, *, was_heard: bool) -> None:
        """End the round if this run used a tool. A client that has left may be about to retry."""
        round = self._round
        if round is None or self._hints.idempotency_key or not self._run.tool_has_started:
            return
        with suppress(StateUnavailable):
            if round.original_expected_until and (latest := (await self._latest())[0]):
                round.original_expected_until = latest.original_expected_until
            round.ended = time.time() + (0 if was_heard else BACKOFF_SECONDS)
            round.next_name = self._run.id
            await self._join(round)

    async def _join_as_original(self) -> _Round:
        latest, mark = await self._latest()
        round, now = latest or _Round(), time.time()
        is_overtaken = mark and round.original_expected_until > now
        round.original_expected_until = 0
        if is_overtaken:
            await self._join(round)
            raise _overtaken()
        if round.ended <= now:
            round, mark = _Round(round.next_name), None
        self._earlier_mark = mark
        return await self._join(round)

    async def _join_as_retry(self) -> None:
        (latest, mark), refused = await self._latest(), await self._take_refusal()
        round, now = latest or _Round(), time.time()
        if refused and round.ended <= refused:
            round, mark = _Round(round.next_name), None
        elif latest is None and not refused:
            round.original_expected_until = now + OVERTAKEN_SECONDS
        if latest is None and self._scope and not mark:
            # Marks from before there were rounds name no conversation.
            unscoped, record = await self._values.get(
                [f"started:{self._words}", f"round:{self._words}"]
            )
            mark = None if record else unscoped
        if mark:
            if now < round.ended < math.inf:  # This is the retry that was expected.
                round.ended = now
                await self._join(round)
            raise _repeated(mark)
        await self._join(round)

    async def _latest(self) -> tuple[_Round | None, bytes | None]:
        """The latest round, if it is on record, and its mark."""
        record, mark = await self._values.get([self._round_key(), self._mark_key(_Round())])
        round = _read_round(record) if record else None
        if round and round.name:
            is_over = round.ended <= time.time()  # Then it is only asked who ran, which is known.
            mark = round.next_name.encode() if is_over else await self._mark_of(round)
        return round, mark

    async def _join(self, round: _Round) -> _Round:
        record = msgspec.msgpack.encode(round)
        await self._values.put(self._round_key(), record, MARK_SECONDS, self._run.caller.name)
        self._round = round
        return round

    async def _take_refusal(self) -> float | None:
        """When an original with this very body was turned away. That excuses one retry only."""
        if self._hints.body_digest is None:
            return None
        key = refusal_key(self._run.caller, self._hints.body_digest)
        (moment,) = await self._values.get([key])
        return float(moment) if moment and await self._values.delete(key) else None

    async def _mark_of(self, round: _Round) -> bytes | None:
        return (await self._values.get([self._mark_key(round)]))[0]

    async def _winner(self, key: str) -> bytes:
        """The loser of a claim may look before the winner has written."""
        for _ in range(100):
            if mark := (await self._values.get([key]))[0]:
                return mark
            await asyncio.sleep(0.01)
        return b"another run" + _BY_RETRY

    def _round_key(self) -> str:
        return f"round:{self._words}{self._scope}"

    def _mark_key(self, round: _Round) -> str:
        return f"started:{self._words}{self._scope}{round.name}"

    def _digest(self) -> str:
        request = self._run.request
        identity = self._hints.idempotency_key or [
            request.model,
            request.messages,
            request.tools,
            sorted(request.params.items()),
        ]
        return hashlib.sha256(encode([self._run.caller.name, identity])).hexdigest()


async def note_refusal(values: Values, caller: Caller, body_digest: bytes) -> None:
    """Record an original that was turned away before it had a guard, for the sake of its retry."""
    with suppress(StateUnavailable):
        moment = str(time.time()).encode()
        await values.put(refusal_key(caller, body_digest), moment, _REFUSAL_SECONDS, caller.name)


def forbid_resend(error: AgentpierError) -> None:
    """SDKs resend on these statuses, some of them whatever the headers say."""
    if error.status in (408, 409, 429) or error.status >= 500:
        error.status, error.retry_after = 424, None
        error.message += " A server tool had already run, so do not simply send this again."


def refusal_key(caller: Caller, body_digest: bytes) -> str:
    return f"refused:{body_digest.hex()}:{caller.name}"


def _repeated(mark: bytes) -> ResendRefused:
    return _refusal(
        f"This is a resend of a request that has already run a server tool, as {mark.decode()}."
    )


def _overtaken() -> ResendRefused:
    return _refusal("A retry of this request has overtaken it, and has already run a server tool.")


def _refusal(why: str) -> ResendRefused:
    return ResendRefused(f"{why} To run it again on purpose, send it as a new request.")
