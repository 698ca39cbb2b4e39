"""What the gateway has to know about a task. All else in a request and its answer passes as is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from agentpier.core.messages import Json
from agentpier.core.tasks import Extent
from agentpier.formats.tasks.answer import TaskDecoder

ModelName = Annotated[str, Meta(min_length=1, max_length=256)]
Words = Annotated[str, Meta(min_length=1)]

_BYTES_PER_TOKEN = 4


class TaskFields(Struct, kw_only=True):
    model: ModelName
    user: Annotated[str, Meta(max_length=512)] | None = None


class AudioLength(NamedTuple):
    seconds: float
    most: float
    is_known: bool


class Attached(NamedTuple):
    """What came beside a request's fields."""

    files: int = 0
    audio: AudioLength = AudioLength(0, 0, True)


class ModelTask(Struct, frozen=True, kw_only=True):
    name: str
    """The name that traces and error messages use."""
    path: str
    """The route's path below a base URL, which is the same for us and for a provider."""
    summary: str
    shape: type[TaskFields]
    """The fields that are checked here, since the price or the answer's form depends on them."""
    measure: Callable[[Any, Attached], Extent]
    """Takes an instance of `shape`."""
    decoder: type[TaskDecoder]
    file_fields: tuple[str, ...] = ()
    """The fields of a form that may hold files. A form must have the first."""
    hears_audio: bool = False
    """The request is a form with one file, whose length sets the price."""
    prepare: Callable[[Json], Json] | None = None
    """Gives the fields as any provider takes them."""


def size_of(texts: Iterable[str | Sequence[int] | None]) -> int:
    """The most tokens that these can be: no token is shorter than a byte."""
    return sum(
        len(text.encode(errors="replace") if isinstance(text, str) else text)
        for text in texts
        if text
    )


def likely_tokens(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)
