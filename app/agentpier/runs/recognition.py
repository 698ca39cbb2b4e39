"""Recognises an answer of ours in a client's history, by its words and by what came before it.

Clients trim texts, split them into parts, drop reasoning, move cache markers, change their system
prompt and cut off old messages. None of that hides an answer. When two runs fit a place equally
well and their tools did different things, neither is chosen: to forget is better than to mix up.
"""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from agentpier.core.messages import (
    INSTRUCTION_ROLES,
    Block,
    File,
    Image,
    Message,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.core.run import Run
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import encode

_DIGEST_BYTES = 8
_RECENT_BYTES = 16 * _DIGEST_BYTES
_MAX_RUNS_WITH_ONE_ANSWER = 64
_LARGE_COUNT = 200


class Preceding(Struct, frozen=True, array_like=True):
    """Digests of what came before an answer."""

    whole: bytes
    first: bytes
    recent: bytes
    """One for each of the last few messages, end to end."""
    system: bytes

    def could_be_cut_to(self, seen: "Preceding") -> bool:
        """A client that cuts off old messages may keep the very first."""
        rest = seen.recent[_DIGEST_BYTES:] if seen.first == self.first else b""
        return self.recent.endswith(seen.recent) or (
            0 < len(rest) < len(self.recent) - _DIGEST_BYTES and self.recent.endswith(rest)
        )


class AnswerPlace(Struct):
    """Where an answer stands in a history."""

    start: int
    end: int
    """Equal to `start` for an empty answer that the client has left out."""
    words: str
    """A digest of the caller, the question and the answer."""
    context: Preceding
    response_id: str | None = None


class PastRun(Struct, array_like=True):
    """One of the runs that gave the same answer to the same question."""

    token: str
    context: Preceding
    expires: float
    calls_digest: bytes = b""
    """A digest of its calls and their results. Empty if it made none."""
    setting: bytes = b""
    """A digest of what else its signed reasoning depends on."""
    size: int = 0
    tokens: int = 0


def places_in(run: Run, messages: Sequence[Message]) -> list[AnswerPlace]:
    """The places of the answers that handed no call back."""
    reader, places = _HistoryReader(run), []
    is_unanswered = False
    for index, message in enumerate(messages):
        if message.role == "assistant" and not message.calls:
            places.append(reader.place(index, index + 1, [message]))
        elif message.role == "user" and is_unanswered:
            places.append(reader.place(index, index, []))
        reader.add(message)
        if message.role not in INSTRUCTION_ROLES:
            is_unanswered = message.role != "assistant"
    return places


def place_of_answer(run: Run) -> AnswerPlace:
    """The place that this run's answer will have in the client's next request."""
    request, reader = run.request, _HistoryReader(run)
    for message in request.messages:
        reader.add(message)
    # Only the last turn's text is shown when it has to be JSON.
    turns = run.transcript[-1:] if request.response_format else run.transcript
    end = len(request.messages)
    return reader.place(end, end, [turn for turn in turns if turn.role == "assistant"])


def choose(run: Run, place: AnswerPlace, past_runs: Sequence[PastRun]) -> PastRun | None:
    """The run that wrote the answer at `place`, if that can be told."""
    if id := place.response_id:
        return next((past for past in past_runs if id.endswith(past.token)), None)
    seen = place.context
    fitting = [past for past in past_runs if past.context.whole == seen.whole]
    fitting = fitting or [past for past in past_runs if past.context.could_be_cut_to(seen)]
    fitting = [past for past in fitting if past.context.system == seen.system] or fitting
    if run.request.hints.conversation_id:
        return fitting[-1] if fitting else None  # The answer was regenerated.
    return fitting[-1] if len({past.calls_digest for past in fitting}) == 1 else None


def with_past_run(past_runs: Sequence[PastRun], past: PastRun) -> list[PastRun]:
    now = time.time()
    kept = [other for other in past_runs if other.expires > now]
    if not past.calls_digest:  # Repeats of it say nothing new, and would push out those that do.
        kept = [other for other in kept if other.calls_digest or other.context != past.context]
    return [*kept, past][-_MAX_RUNS_WITH_ONE_ANSWER:]


def digest_calls(turns: Sequence[Message]) -> bytes:
    """Ids are left out, because they differ between runs that did just the same."""
    calls: list[object] = []
    for block in (block for turn in turns for block in turn.content):
        if type(block) is ToolCall:
            calls.append([block.name, block.arguments])
        elif type(block) is ToolResult:
            calls.append(block.content)
    return digest(encode(calls))


def is_large(messages: Sequence[Message]) -> bool:
    """Whether hashing these would hold up the event loop."""
    blocks = (block for message in messages for block in message.content)
    return len(messages) > _LARGE_COUNT or sum(map(len, _texts(blocks))) > LARGE_BYTES


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


class _HistoryReader:
    """Goes through a history once, and knows at each point what has come before."""

    def __init__(self, run: Run) -> None:
        request = run.request
        user = request.hints.user or request.params.get("user")
        who = [run.caller.name, user, request.hints.conversation_id]
        self._who = hashlib.sha256(encode(who)).digest()
        self._whole = self._first = self._recent = self._system = b""

    def add(self, message: Message) -> None:
        words = words_of(message.content)
        if message.role == "assistant" and not words:
            return
        own = digest(f"{message.role}:{message.name}:".encode() + words)
        if message.role in INSTRUCTION_ROLES:
            self._system = digest(self._system + own)
        else:
            self._whole = digest(self._whole + own)
            self._first = self._first or own
            self._recent = (self._recent + own)[-_RECENT_BYTES:]

    def place(self, start: int, end: int, answer: Sequence[Message]) -> AnswerPlace:
        said = words_of(b for turn in answer for b in turn.content if type(b) is not ToolCall)
        words = hashlib.sha256(self._who + self._recent[-_DIGEST_BYTES:] + said).hexdigest()[:32]
        context = Preceding(self._whole, self._first, self._recent, self._system)
        return AnswerPlace(start, end, words, context, answer[-1].response_id if answer else None)


def words_of(blocks: Iterable[Block]) -> bytes:
    """Without white space, which clients trim and put between parts as they please."""
    text = "".join(_texts(blocks)).strip()
    return text.encode(errors="replace").translate(None, b" \t\r\n")


def _texts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if type(block) is Text or type(block) is Refusal:
            yield block.text
        elif type(block) is Image:
            yield block.url
        elif type(block) is File:
            yield block.url or block.file_id or ""
        elif type(block) is ToolCall:
            yield from (block.id, block.name, block.arguments)
        elif type(block) is ToolResult:
            yield from _texts(block.content)
