"""A run's output log, which holds the parts of its answer in no dialect.

While the run goes on, the log is stored with it. Then it becomes one value, which expires.
"""

import asyncio
from contextlib import suppress
from typing import Literal, Self, get_args
from weakref import WeakValueDictionary

from msgspec import Raw, Struct, json

from agentpier.core.parts import Part, Usage
from agentpier.core.run import Outcome, Run
from agentpier.formats.codec import encode
from agentpier.formats.responses.detached_answer import ResponseSettings
from agentpier.runs.detached.checkpoints import Failure
from agentpier.state.interface import State

PAGE = 256
Coded = tuple[str, Raw]
"""A part's kind and its JSON."""
_PARTS = {kind.__name__: json.Decoder(kind) for kind in get_args(Part)}


class Opening(Struct):
    key: str
    started: float
    model: str
    """As the caller named it."""
    response: ResponseSettings | None = None
    """Of a request in the Responses dialect, whose viewers come back without it."""


class Source(Struct):
    """Where the next parts come from, as a response's fields and headers say."""

    runner: str
    provider: str | None
    model: str | None
    dropped: set[str]
    headers: dict[str, str]

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.source, run.provider, run.model, set(run.dropped), dict(run.headers))


class Ending(Struct):
    outcome: Outcome
    seconds: float | None
    usage: Usage | None
    tool_has_started: bool
    error: Failure | None

    @classmethod
    def of(cls, run: Run) -> Self:
        error = Failure.of(run.error) if run.error else None
        return cls(run.outcome, run.duration_seconds, run.usage, run.tool_has_started, error)


class LogEntry(Struct, omit_defaults=True):
    opening: Opening | None = None
    source: Source | None = None
    coded: list[Coded] = []
    mark: Literal["kept", "lost"] | None = None
    """What has become of the parts since the last mark. A lost call is made again."""
    ending: Ending | None = None

    @property
    def parts(self) -> list[Part]:
        return [_PARTS[kind].decode(data) for kind, data in self.coded if kind in _PARTS]


read_entry = json.Decoder(LogEntry).decode


def coded(part: Part) -> Coded:
    return type(part).__name__, Raw(encode(part))


def value_name(run_id: str) -> str:
    return f"output:{run_id}"


class News:
    """Wakes the viewers of a run whose log has grown."""

    def __init__(self) -> None:
        self._awaited: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def next_of(self, run_id: str) -> asyncio.Event:
        return self._awaited.setdefault(run_id, asyncio.Event())

    def tell(self, run_id: str | None) -> None:
        for id in list(self._awaited) if run_id is None else [run_id]:
            if event := self._awaited.pop(id, None):
                event.set()


class LogReader:
    """Gives each entry of one run once and in order, on any replica."""

    def __init__(self, state: State, news: News, run_id: str) -> None:
        self.run_id = run_id
        self.is_at_end = False
        """The last read gave all that there was."""
        self._state = state
        self._news = news
        self._next_news = asyncio.Event()
        self._position = 0
        self._whole: list[bytes] | None = None

    @property
    def is_of_ended_run(self) -> bool:
        return self._whole is not None

    async def read(self, count: int = PAGE) -> list[LogEntry] | None:
        """The next entries, if there are any yet. None if there is no such run."""
        start, found = self._position, None
        if self._whole is None:
            self._next_news = self._news.next_of(self.run_id)
            found = await self._state.detached.read(self.run_id, "output", start, count)
        if found is None:
            if self._whole is None:
                (value,) = await self._state.values.get([value_name(self.run_id)])
                if value is None:
                    return None
                self._whole = value.split(b"\n")
            await asyncio.sleep(0)  # Other requests get their turns between the pages.
            # A log that was too large to keep has shrunk, and its ending must not be missed.
            found = self._whole[min(start, len(self._whole) - 1) : start + count]
        self._position += len(found)
        self.is_at_end = len(found) < count
        return [read_entry(data) for data in found]

    async def wait(self, seconds: float) -> None:
        """Until there may be more to read."""
        if self.is_at_end:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._next_news.wait()
