"""Judging whether text or images are harmful."""

from typing import Annotated

from msgspec import Meta

from agentpier.core.messages import Json
from agentpier.core.parts import Usage
from agentpier.core.tasks import Extent
from agentpier.formats.tasks.answer import TaskDecoder
from agentpier.formats.tasks.task import (
    Attached,
    ModelName,
    ModelTask,
    TaskFields,
    likely_tokens,
    size_of,
)

_TOKENS_PER_IMAGE = 5000
_TOKENS_AROUND_INPUT = 512  # A guard model reads its policy before each input.


class ModerationRequest(TaskFields, kw_only=True):
    input: str | Annotated[list[str | Json], Meta(min_length=1)]
    model: ModelName = "omni-moderation-latest"


def _measure(asked: ModerationRequest, _: Attached) -> Extent:
    inputs = [asked.input] if isinstance(asked.input, str) else asked.input
    texts = [each if isinstance(each, str) else each.get("text") for each in inputs]
    size = size_of(str(text) for text in texts if text) + texts.count(None) * _TOKENS_PER_IMAGE
    return Extent(Usage(likely_tokens(size)), Usage(size + len(inputs) * _TOKENS_AROUND_INPUT))


class ModerationDecoder(TaskDecoder):
    required = "results"


MODERATION = ModelTask(
    name="moderation",
    path="/moderations",
    summary="Judge whether text or images are harmful.",
    shape=ModerationRequest,
    measure=_measure,
    decoder=ModerationDecoder,
)
