"""A request for one of a model's other tasks, such as speech, images or reranking."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from msgspec import Struct

from agentpier.core.messages import Json
from agentpier.core.parts import Unit, Usage
from agentpier.core.request import SingleRequest

FORMAT = "task"


class UploadedFile(Protocol):
    """A client's file. It can be read any number of times, so that a call can be tried again."""

    field: str
    filename: str
    content_type: str
    size: int

    def pieces(self) -> AsyncIterator[bytes]: ...


class Extent(Struct, frozen=True):
    """How much work a request asks for, as far as can be told before a provider has seen it."""

    likely: Usage
    """Stands in for the figures that the provider does not report."""
    most: Usage
    """What a budget sets money aside for. An answer that `max_tokens` limits comes on top."""
    answers: int = 0
    """How many answers `max_tokens` applies to."""
    exact: frozenset[Unit] = frozenset()
    """The units of `likely` that are counts and not estimates."""
    variant: str = ""
    """An image's `quality/size`, where each has its own price."""


class TaskRequest(SingleRequest, kw_only=True):
    """The client's fields are in `native`, in OpenAI's spelling or for reranking in Cohere's."""

    task: str
    extent: Extent
    stream: bool = False
    files: Sequence[UploadedFile] = ()

    @property
    def fields(self) -> Json:
        return self.native.fields if self.native else {}

    @property
    def text_tokens(self) -> int:
        likely = self.extent.likely
        media = likely.media or {}
        return likely.input_tokens - media.get("audio_input", 0) - media.get("image_input", 0)
