"""The output of a model call, and of a run, as a stream of small typed parts.

Parts are pushed in batches through a `Write` rather than pulled from a generator. So a slow
client holds back its upstream, and timeouts and cancellation are plain asyncio in one task.
"""

from collections.abc import Awaitable, Callable, Generator
from operator import attrgetter
from typing import Any, ClassVar, Literal

from msgspec import Struct

from agentpier.core.messages import Json, Native

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]
Medium = Literal["audio_input", "audio_cached", "audio_output", "image_input", "image_output"]
Unit = Literal["seconds", "characters", "images", "searches"]


class TextDelta(Struct, gc=False):
    text: str
    choice: int = 0
    logprobs: list[Json] | None = None


class RefusalDelta(Struct):
    text: str
    choice: int = 0
    logprobs: list[Json] | None = None


class ReasoningDelta(Struct, gc=False):
    text: str
    choice: int = 0
    logprobs: ClassVar[None] = None


class BlockEnd(Struct):
    """Closes the open text or reasoning block and gives it its signature or citations.

    When no block of that kind is open it stands for an empty one, as redacted reasoning does.
    """

    kind: Literal["text", "reasoning"]
    native: Native | None = None
    choice: int = 0


class OpaquePart(Struct):
    """A whole block that only one format understands."""

    native: Native
    choice: int = 0


class CallStart(Struct):
    """Opens a tool call. `index` counts the calls of one choice from 0."""

    index: int
    id: str
    name: str
    choice: int = 0
    native: Native | None = None
    namespace: str | None = None
    is_text: bool = False
    """The tool takes plain text, so the call's deltas are that text and not JSON."""


class CallDelta(Struct):
    index: int
    arguments: str
    choice: int = 0


class Finish(Struct):
    """Ends one choice. Only `Usage` may follow."""

    reason: FinishReason
    choice: int = 0
    native: Native | None = None


class Usage(Struct):
    """Tokens so far: within one model call, a later part replaces an earlier one."""

    input_tokens: int = 0
    """Includes cache reads and writes."""
    output_tokens: int = 0
    """Includes reasoning."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The share of `cache_write_tokens` that is kept for an hour."""
    reasoning_tokens: int = 0
    cost_usd: float | None = None
    """What the provider itself says that it charged."""
    native: Native | None = None
    service_tier: str | None = None
    """The one that served the call, which need not be the one that was asked for."""
    media: dict[Medium, int] | None = None
    """The shares of the counts above that are not text."""
    searches: int = 0
    """Web searches that the provider ran, and charges for."""
    units: dict[Unit, float] | None = None
    """What a task such as speech or reranking is counted in."""
    choice: ClassVar[int] = 0

    def __post_init__(self) -> None:
        """One absurd figure from a provider would spoil every sum that it enters."""
        counts = _counts_of(self)
        if min(counts) < 0 or max(counts) > _MOST:
            for name in _COUNTS:
                setattr(self, name, min(max(getattr(self, name), 0), _MOST))
        if self.media:
            self.media = {medium: min(max(n, 0), _MOST) for medium, n in self.media.items()}
        if self.cost_usd is not None and not 0 <= self.cost_usd < _MOST:
            self.cost_usd = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


_COUNTS = [name for name in Usage.__struct_fields__ if name.endswith(("_tokens", "searches"))]
_counts_of = attrgetter(*_COUNTS)
_MOST = 10**9


class Status(Struct):
    """A line of progress for a chat UI. It is no part of the answer."""

    text: str
    done: bool = False
    choice: ClassVar[int] = 0


class Payload(Struct):
    """Bytes of a task's answer, such as audio, as its client gets them."""

    data: bytes
    content_type: str
    is_last: bool = False
    choice: ClassVar[int] = 0


Part = (
    TextDelta
    | RefusalDelta
    | ReasoningDelta
    | BlockEnd
    | OpaquePart
    | CallStart
    | CallDelta
    | Finish
    | Usage
    | Status
    | Payload
)

Write = Callable[[list[Part]], Awaitable[None]]
"""Await the result before the next write, unless it is `WRITTEN`."""


class _Written:
    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


WRITTEN = _Written()
"""What a `Write` returns when it has nothing to wait for.

So a socket's callback can pass a chunk all the way to the client, and wake a task only when the
client is slow.
"""


class Embeddings(Struct):
    vectors: list[bytes]
    """Each is packed little-endian float32, which is also what base64 answers hold."""
    input_tokens: int | None = None
