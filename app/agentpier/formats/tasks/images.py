"""Making and editing images."""

import math
import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from agentpier.core.messages import Json
from agentpier.core.parts import Medium, Usage
from agentpier.core.tasks import Extent
from agentpier.formats.codec import present, set_fields, unreadable
from agentpier.formats.tasks.answer import TaskDecoder, named
from agentpier.formats.tasks.task import (
    Attached,
    ModelName,
    ModelTask,
    TaskFields,
    Words,
    likely_tokens,
    size_of,
)

_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})")
_SQUARE, _OBLONG = 1024 * 1024, 1024 * 1536
# The most tokens for a square image, rounded up from OpenAI's prices. It publishes none for the
# two highest qualities, which are taken to double each time.
_TOKENS = {"low": 500, "medium": 2000, "high": 7500, "xhigh": 15_000, "max": 30_000}
_TOKENS_PER_PARTIAL = 100
_TOKENS_PER_INPUT = 8000
_USUAL_FRAMES = 9


class ImageRequest(TaskFields, kw_only=True):
    prompt: Words
    model: ModelName = "gpt-image-2.6-flare"
    n: Annotated[int, Meta(ge=1, le=10)] | None = None
    size: str | None = None
    quality: str | None = None
    output_format: str | None = None
    frame_count: Annotated[int, Meta(ge=1, le=100)] | None = None
    partial_images: Annotated[int, Meta(ge=0, le=3)] | None = None
    stream: bool | None = None


class ImageEditRequest(ImageRequest, kw_only=True):
    images: list[Json] | None = None
    """In a JSON body, these stand for the files of a form."""


def _measure(asked: ImageRequest, attached: Attached) -> Extent:
    count, size = asked.n or 1, _SIZE.fullmatch(asked.size or "")
    pixels = max(int(size[1]) * int(size[2]), _SQUARE) if size else _OBLONG
    frames = asked.frame_count or (_USUAL_FRAMES if asked.output_format == "gif" else 1)
    each = _TOKENS.get(asked.quality or "", _TOKENS["high"]) * frames * pixels / _SQUARE
    drawn = count * (math.ceil(each) + (asked.partial_images or 0) * _TOKENS_PER_PARTIAL)
    seen = (attached.files + len(getattr(asked, "images", None) or ())) * _TOKENS_PER_INPUT

    def usage(prompt: int, seen: int, drawn: int) -> Usage:
        media: dict[Medium, int] = {"image_input": seen, "image_output": drawn}
        return Usage(prompt + seen, drawn, media=media, units={"images": count})

    prompt = size_of([asked.prompt])
    return Extent(
        likely=usage(likely_tokens(prompt), seen // 2, drawn // 2),
        most=usage(prompt, seen, drawn),
        exact=frozenset({"images"}),
        variant=f"{asked.quality or 'standard'}/{asked.size or '1024x1024'}",
    )


class ImagesDecoder(TaskDecoder):
    required = "data"
    output = "image_output"
    _completed = 0

    def note(self, answer: Json) -> None:
        super().note(answer)
        if type(images := answer.get("data")) is list:
            self.count("images", len(images))

    def passed_on(self, event: Json) -> bytes:
        """With `n`, a stream has several last events, and each has the figures of its image."""
        before, frame = self.usage, super().passed_on(event)
        if str(event.get("type")).endswith(".completed"):
            self._completed += 1
            self.is_finished = True
            self.done = self._completed >= (self.request.extent.likely.units or {})["images"]
            if self.usage is not before and before.input_tokens:
                self.usage = _sum(before, self.usage)
            self.count("images", self._completed)
        return frame

    def as_stream(self, answer: Json) -> Iterable[bytes]:
        if type(images := answer["data"]) is not list or {*map(type, images)} - {dict}:
            raise unreadable("Its `data` is not a list of images")
        shared = set_fields(answer, ("data", "created"))
        head = present(type=f"{self.request.task}.completed", created_at=answer.get("created"))
        return [named(shared | image | head) for image in images]


def _sum(first: Usage, second: Usage) -> Usage:
    total, earlier = first + second, first.media or {}
    total.media = {kind: n + earlier.get(kind, 0) for kind, n in (second.media or {}).items()}
    return total


IMAGE_GENERATION = ModelTask(
    name="image_generation",
    path="/images/generations",
    summary="Make images from a description.",
    shape=ImageRequest,
    measure=_measure,
    decoder=ImagesDecoder,
)
IMAGE_EDIT = ModelTask(
    name="image_edit",
    path="/images/edits",
    summary="Change images as a description says.",
    shape=ImageEditRequest,
    measure=_measure,
    decoder=ImagesDecoder,
    file_fields=("image", "mask", "markup"),
)
